package sendmail

import "strings"

// Addresses returns the addresses in an address list (RFC 5322, section 3.4),
// without names, comments and groups. Unlike net/mail it takes bare user names,
// as in "root (Cron Daemon)", and leaves it to the daemon to judge each address.
func Addresses(list string) []string {
	var (
		found   []string
		current strings.Builder
		closed  bool // the address stood in angle brackets, and is complete
	)
	finish := func() {
		if address := strings.TrimSpace(current.String()); address != "" {
			found = append(found, address)
		}
		current.Reset()
		closed = false
	}
	for list != "" {
		token := nextToken(list)
		list = list[len(token):]
		switch token[0] {
		case ',', ';':
			finish()
		case ':': // what came before is a group's name or a source route
			current.Reset()
		case '<':
			if closed { // a comma is missing: lose neither address
				finish()
			}
			current.Reset()
		case '>':
			closed = true
		case '(', '\r', '\n':
		default:
			if !closed {
				current.WriteString(token)
			}
		}
	}
	finish()
	return found
}

// nextToken returns the quoted string, comment or domain literal at the start
// of text, or else its first byte.
func nextToken(text string) string {
	opener := strings.IndexByte(`"([`, text[0])
	if opener < 0 {
		return text[:1]
	}
	depth := 1
	for i := 1; i < len(text); i++ {
		switch {
		case text[i] == '\\':
			i++
		case text[i] == `")]`[opener]:
			if depth--; depth == 0 {
				return text[:i+1]
			}
		case text[i] == '(' && text[0] == '(':
			depth++
		}
	}
	return text
}
