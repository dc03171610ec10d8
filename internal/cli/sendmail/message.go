package sendmail

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"example.com/mailqueued/internal/cli/exit"
	"example.com/mailqueued/internal/mailtext"
)

const (
	maxHeaderBytes = 1 << 20
	// maxBodyInMemory is where a body moves to a temporary file.
	maxBodyInMemory = 4 << 20
)

// fieldStart matches the first line of a header field (RFC 5322, sections 2.2 and 4.5).
var fieldStart = regexp.MustCompile(`^[!-9;-~]+[ \t]*:`)

// A message is all of standard input, with CRLF line ends. It is read before
// the daemon is called, because cron keeps the pipe open for as long as its job
// runs, which may be longer than an SMTP session can idle.
type message struct {
	fields   []string // each with its continuation lines and its line end
	body     bytes.Buffer
	overflow *os.File // the rest of a large body
	bodySize int64
	eightBit bool

	headerSize int
	inBody     bool
}

// readMessage reads to the end of input, or to a line of one dot unless keepDots is set.
func readMessage(input io.Reader, keepDots bool) (*message, error) {
	m := &message{}
	reader := bufio.NewReaderSize(input, 64<<10)
	for first, atStart := true, true; ; first = false {
		piece, ends, err := readPiece(reader, atStart)
		switch {
		case errors.Is(err, io.EOF), atStart && !keepDots && string(piece) == ".\r\n":
			return m, nil
		case err != nil:
			err = exit.Errorf(exit.IO, "reading the message: %w", err)
		case first && ends && bytes.HasPrefix(piece, []byte("From ")) && !fieldStart.Match(piece):
			// An mbox separator is not part of the message.
		default:
			err = m.add(piece, atStart)
		}
		if err != nil {
			m.close()
			return nil, err
		}
		atStart = ends
	}
}

// readPiece returns the next line, or as much of a long one as the buffer
// holds, and whether it ends the line. If so, it ends in CRLF.
func readPiece(reader *bufio.Reader, atStart bool) (piece []byte, ends bool, err error) {
	piece, more, err := reader.ReadLine()
	switch {
	case errors.Is(err, io.EOF) && !atStart:
		return []byte("\r\n"), true, nil
	case err != nil || more:
		return piece, false, err
	}
	return slices.Concat(bytes.TrimRight(piece, "\r"), []byte("\r\n")), true, nil
}

func (m *message) add(piece []byte, atStart bool) error {
	m.eightBit = m.eightBit || !mailtext.IsASCII(piece)
	if m.inBody {
		return m.addBody(piece)
	}
	switch last := len(m.fields) - 1; {
	case !atStart, last >= 0 && (piece[0] == ' ' || piece[0] == '\t'):
		m.fields[last] += string(piece)
	case fieldStart.Match(piece):
		m.fields = append(m.fields, string(piece))
	case string(piece) == "\r\n":
		m.inBody = true
		return nil
	default: // scripts often leave out the empty line, or the whole header
		m.inBody = true
		return m.addBody(piece)
	}
	if m.headerSize += len(piece); m.headerSize > maxHeaderBytes {
		return exit.Errorf(exit.BadData, "the message's header is over 1 MiB: is the empty line after it missing?")
	}
	return nil
}

func (m *message) addBody(piece []byte) (err error) {
	m.bodySize += int64(len(piece))
	if m.bodySize <= maxBodyInMemory {
		m.body.Write(piece)
		return nil
	}
	if m.overflow == nil {
		if m.overflow, err = os.CreateTemp("", "sendmail"); err == nil {
			err = os.Remove(m.overflow.Name()) // so that no crash leaves mail behind
		}
	}
	if err == nil {
		_, err = m.overflow.Write(piece)
	}
	if err != nil {
		return exit.Errorf(exit.TryLater, "keeping a large message in a temporary file: %w", err)
	}
	return nil
}

func (m *message) close() {
	if m.overflow != nil {
		_ = m.overflow.Close() // the file has no name, and is no longer needed
	}
}

// content returns the message and its length.
func (m *message) content() (io.Reader, int64) {
	header := strings.Join(m.fields, "") + "\r\n"
	parts := []io.Reader{strings.NewReader(header), bytes.NewReader(m.body.Bytes())}
	if m.overflow != nil {
		parts = append(parts, io.NewSectionReader(m.overflow, 0, m.bodySize))
	}
	return io.MultiReader(parts...), int64(len(header)) + m.bodySize
}

// values returns the values of the fields that have one of the names.
func (m *message) values(names ...string) []string {
	var values []string
	for _, field := range m.fields {
		if value, ok := named(field, names); ok {
			values = append(values, value)
		}
	}
	return values
}

func (m *message) remove(names ...string) {
	m.fields = slices.DeleteFunc(m.fields, func(field string) bool {
		_, ok := named(field, names)
		return ok
	})
}

// supply adds a field unless the message has it.
func (m *message) supply(name, value string) {
	if m.values(name) == nil {
		m.fields = append(m.fields, name+": "+value+"\r\n")
	}
}

// recipients returns those that the header names. A message that is being
// resent goes to its new recipients only (RFC 5322, section 3.6.6).
func (m *message) recipients() []string {
	lists := m.values("Resent-To", "Resent-Cc", "Resent-Bcc")
	if lists == nil {
		lists = m.values("To", "Cc", "Bcc")
	}
	var found []string
	for _, list := range lists {
		found = append(found, Addresses(strings.ReplaceAll(list, "\r\n", ""))...)
	}
	return found
}

func named(field string, names []string) (value string, ok bool) {
	name, value, _ := strings.Cut(field, ":")
	name = strings.TrimRight(name, " \t")
	return value, slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}
