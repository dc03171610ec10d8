package sendmail

import (
	"context"
	"errors"
	"io"
	"net"
	"net/textproto"
	"strings"
	"time"

	"example.com/mailqueued/internal/cli/exit"
)

const (
	dialTimeout = 30 * time.Second
	// stepTimeout is the longest wait that RFC 5321 asks of a client (section 4.5.3.2.6).
	stepTimeout = 10 * time.Minute
)

// A session is an SMTP connection to the daemon. It stands on net/textproto
// because go-smtp's client hides the greeting, which has the host name that a
// From or Message-ID field needs, and declares every body as 8-bit.
type session struct {
	conn       net.Conn
	text       *textproto.Conn
	stop       func() bool
	hostname   string
	extensions map[string]bool
	inData     bool
}

func dial(ctx context.Context, addr string) (*session, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, exit.Errorf(exit.TryLater, "the mail was not queued: %w", err).
			Hintf("Start mailqueued, or set MAILQUEUE_SMTP to the HOST:PORT of its --smtp.")
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return &session{conn: conn, text: textproto.NewConn(conn), stop: stop, extensions: map[string]bool{}}, nil
}

func (s *session) greet() error {
	greeting, err := s.command(2, "")
	if err != nil {
		return failure(err, exit.Unavailable, "the connection")
	}
	s.hostname = "localhost"
	if words := strings.Fields(greeting); len(words) > 0 {
		s.hostname = words[0]
	}
	offer, err := s.command(2, "EHLO localhost")
	if err != nil {
		return failure(err, exit.Unavailable, "the greeting")
	}
	for _, line := range strings.Split(offer, "\n")[1:] {
		keyword, _, _ := strings.Cut(line, " ")
		s.extensions[strings.ToUpper(keyword)] = true
	}
	return nil
}

// param returns a parameter for MAIL or RCPT, if it has a value and the daemon offers its extension.
func (s *session) param(extension, prefix, value string) string {
	if value == "" || !s.extensions[extension] {
		return ""
	}
	return " " + prefix + value
}

// command sends line, if there is one, and reads a reply whose first digit must be class.
func (s *session) command(class int, line string) (string, error) {
	err := s.conn.SetDeadline(time.Now().Add(stepTimeout))
	if err == nil && line != "" {
		err = s.text.PrintfLine("%s", line)
	}
	if err != nil {
		return "", err
	}
	_, reply, err := s.text.ReadResponse(class)
	return reply, err
}

func (s *session) data(content io.Reader) (string, error) {
	if _, err := s.command(3, "DATA"); err != nil {
		return "", err
	}
	s.inData = true
	writer := s.text.DotWriter()
	_, err := io.Copy(writer, content)
	if err == nil { // closing after a failure would submit half a mail
		err = writer.Close()
	}
	if err != nil {
		return "", err
	}
	s.inData = false
	return s.command(2, "")
}

// close ends the session. The mail's fate is known by now, so errors do not matter.
func (s *session) close() {
	if !s.inData { // any command would close the dot writer
		_ = s.conn.SetDeadline(time.Now().Add(time.Second))
		_ = s.text.PrintfLine("QUIT")
		_, _, _ = s.text.ReadResponse(2)
	}
	s.stop()
	_ = s.conn.Close()
}

// failure gives a failed step its exit code: refused is for a permanent refusal of what.
func failure(err error, refused exit.Code, what string) error {
	if _, garbled := errors.AsType[textproto.ProtocolError](err); garbled {
		return exit.Errorf(exit.Protocol, "the server does not speak SMTP: %w", err).
			Hintf("Set MAILQUEUE_SMTP to the HOST:PORT of mailqueued's --smtp.")
	}
	reply, ok := errors.AsType[*textproto.Error](err)
	switch {
	case !ok:
		return exit.Errorf(exit.TryLater, "the connection broke before the daemon confirmed the mail: %w", err)
	case reply.Code < 500:
		refused = exit.TryLater
	case strings.HasPrefix(reply.Msg, "5.7."): // security or policy (RFC 3463, section 3.8)
		refused = exit.Denied
	}
	return exit.Errorf(refused, "nothing was sent: the daemon refused %s: %d %s", what, reply.Code, strings.ReplaceAll(reply.Msg, "\n", " "))
}

// Converse joins input and output to an SMTP session with the daemon at addr,
// for callers that speak SMTP themselves (-bs). It returns when the daemon hangs up.
func Converse(ctx context.Context, addr string, input io.Reader, output io.Writer) error {
	s, err := dial(ctx, addr)
	if err != nil {
		return err
	}
	defer s.conn.Close()
	defer s.stop()
	// A read of standard input cannot be called off: this ends with it, or with the process.
	go func() {
		_, _ = io.Copy(s.conn, input) // the caller sees a failure in the replies
		if tcp, ok := s.conn.(*net.TCPConn); ok {
			_ = tcp.CloseWrite()
		}
	}()
	if _, err := io.Copy(output, s.conn); err != nil {
		return exit.Errorf(exit.TryLater, "the session broke off: %w", err)
	}
	return nil
}
