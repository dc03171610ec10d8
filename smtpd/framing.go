package smtpd

import (
	"bufio"
	"bytes"
	"io"
)

var (
	crlf       = []byte("\r\n")
	dottedLine = []byte("\r\n.")
	lastLine   = []byte(".\r\n")
)

// copyData copies the body that follows DATA, in blocks, without the dots that
// were added for transparency (RFC 5321, section 4.5.2).
//
// Only CRLF ends a line. A dot after a bare CR or LF is content, so that one
// mail cannot be made to look like two (section 4.1.1.4).
func copyData(w io.Writer, in *bufio.Reader) error {
	for atLineStart := true; ; {
		// The last line is still to come, so this waits for nothing that the client will not send.
		if _, err := in.Peek(len(lastLine)); err != nil {
			return err
		}
		block, _ := in.Peek(in.Buffered())
		if atLineStart && block[0] == '.' {
			if bytes.HasPrefix(block, lastLine) {
				_, err := in.Discard(len(lastLine))
				return err
			}
			_, _ = in.Discard(1)
			block = block[1:]
		}
		if i := bytes.Index(block, dottedLine); i >= 0 {
			block = block[:i+len(crlf)]
		} else {
			block = bytes.TrimSuffix(block, crlf[:1]) // keep a CRLF in one block
		}
		atLineStart = bytes.HasSuffix(block, crlf)
		if _, err := w.Write(block); err != nil {
			return err
		}
		_, _ = in.Discard(len(block))
	}
}

// copyChunk copies the size bytes that follow BDAT, or fails.
func copyChunk(w io.Writer, in *bufio.Reader, size int64) error {
	for size > 0 {
		if _, err := in.Peek(1); err != nil {
			return err
		}
		block, _ := in.Peek(int(min(size, int64(in.Buffered()))))
		if _, err := w.Write(block); err != nil {
			return err
		}
		_, _ = in.Discard(len(block))
		size -= int64(len(block))
	}
	return nil
}
