package sendmail

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/mail"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"example.com/mailqueued/internal/cli/exit"
	"example.com/mailqueued/internal/mailtext"
)

// Submit reads a message from input and hands it to the daemon at addr, for all
// of its recipients or for none. With -v it returns the daemon's last reply.
func Submit(ctx context.Context, addr string, o *Options, input io.Reader) (reply string, err error) {
	if len(o.recipients) == 0 && !o.fromHeaders {
		return "", exit.Errorf(exit.Usage, "no recipients: name them as arguments, or use -t to take them from the header")
	}
	m, err := readMessage(input, o.keepDots)
	if err != nil {
		return "", err
	}
	defer m.close()
	sender, recipients, err := o.envelope(m)
	if err != nil {
		return "", err
	}
	s, err := dial(ctx, addr)
	if err != nil {
		return "", err
	}
	defer s.close()
	if err := s.greet(); err != nil {
		return "", err
	}
	o.completeHeader(m, sender, s.hostname)
	if reply, err = o.transact(s, m, sender, recipients); err != nil || !o.verbose {
		return "", err
	}
	return reply, nil
}

func (o *Options) envelope(m *message) (sender string, recipients []string, err error) {
	if sender = o.sender; !o.hasSender {
		sender = LoginName()
	}
	all := o.recipients
	if o.fromHeaders {
		all = slices.Concat(all, m.recipients())
	}
	seen := map[string]bool{}
	for _, address := range all {
		if !seen[address] {
			seen[address] = true
			recipients = append(recipients, address)
		}
	}
	if len(recipients) == 0 {
		return "", nil, exit.Errorf(exit.Usage, "no recipients: the message has no address in To, Cc or Bcc")
	}
	for _, address := range append([]string{sender}, recipients...) {
		if strings.ContainsFunc(address, unicode.IsControl) {
			return "", nil, exit.Errorf(exit.BadData, "the address %q has a control character", address)
		}
	}
	return sender, recipients, nil
}

// LoginName returns the name of the user who runs the program.
func LoginName() string {
	if current, err := user.Current(); err == nil && current.Username != "" {
		return current.Username
	}
	return cmp.Or(os.Getenv("LOGNAME"), "uid"+strconv.Itoa(os.Getuid()))
}

// completeHeader does a submission agent's part (RFC 6409, section 8), and hides blind copies.
func (o *Options) completeHeader(m *message, sender, hostname string) {
	author := cmp.Or(sender, "MAILER-DAEMON")
	if !strings.Contains(author, "@") {
		author += "@" + hostname
	}
	if parsed, err := mail.ParseAddress(author); err == nil && o.fullName != "" {
		parsed.Name = o.fullName
		author = parsed.String()
	}
	m.remove("Bcc", "Resent-Bcc")
	m.supply("From", author)
	m.supply("Date", time.Now().Format(time.RFC1123Z))
	m.supply("Message-ID", "<"+rand.Text()+"@"+hostname+">")
}

func (o *Options) transact(s *session, m *message, sender string, recipients []string) (string, error) {
	content, size := m.content()
	mailParams := s.param("SIZE", "SIZE=", strconv.FormatInt(size, 10)) +
		s.param("DSN", "RET=", o.ret) + s.param("DSN", "ENVID=", xtext(o.envelopeID))
	if o.eightBit || m.eightBit {
		mailParams += s.param("8BITMIME", "BODY=", "8BITMIME")
	}
	if !mailtext.IsASCII(sender + strings.Join(recipients, "")) {
		mailParams += s.param("SMTPUTF8", "", "SMTPUTF8")
	}
	if _, err := s.command(2, "MAIL FROM:<"+sender+">"+mailParams); err != nil {
		return "", failure(err, exit.BadData, "the mail from <"+sender+">")
	}
	for _, recipient := range recipients {
		if _, err := s.command(2, "RCPT TO:<"+recipient+">"+s.param("DSN", "NOTIFY=", o.notify)); err != nil {
			return "", failure(err, exit.NoUser, "the recipient <"+recipient+">")
		}
	}
	reply, err := s.data(content)
	if err != nil {
		return "", failure(err, exit.BadData, "the message")
	}
	return reply, nil
}

// xtext encodes the value of a parameter (RFC 3461, section 4).
func xtext(text string) string {
	var out strings.Builder
	for _, b := range []byte(text) {
		if b < '!' || b > '~' || b == '+' || b == '=' {
			fmt.Fprintf(&out, "+%02X", b)
		} else {
			out.WriteByte(b)
		}
	}
	return out.String()
}
