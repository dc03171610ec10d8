package mailqueue

import (
	"bytes"
	"encoding/binary"
)

// messageID finds the Message-ID in the first chunk of a body. It passes over
// lines that it does not understand, since malformed mail is queued too.
func messageID(head []byte) string {
	const name = "message-id:"
	found := false
	for line := range bytes.Lines(head) {
		folded := line[0] == ' ' || line[0] == '\t'
		switch {
		case len(bytes.TrimRight(line, "\r\n")) == 0, found && !folded:
			return ""
		case len(line) >= len(name) && bytes.EqualFold(line[:len(name)], []byte(name)):
			found, line = true, line[len(name):]
		case !found:
			continue
		}
		if _, rest, ok := bytes.Cut(line, []byte("<")); ok {
			line, _, _ = bytes.Cut(rest, []byte(">"))
		}
		if id := bytes.TrimSpace(line); len(id) > 0 {
			return clip(string(id[:min(len(id), MaxNameBytes)]), MaxNameBytes)
		}
	}
	return ""
}

func hasEightBit(data []byte) bool {
	var bits uint64
	for ; len(data) >= 8; data = data[8:] {
		bits |= binary.LittleEndian.Uint64(data)
	}
	for _, c := range data {
		bits |= uint64(c)
	}
	return bits&0x8080808080808080 != 0
}
