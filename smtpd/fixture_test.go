package smtpd

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/testcert"
	"example.com/mailqueued/mailqueue"
	"example.com/mailqueued/spool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var trustNobody = []netip.Prefix{}

// A fixture is a server on a real broker and spool.
type fixture struct {
	t      *testing.T
	server *Server
	broker *mailqueue.Broker
	store  *watchedStore
	cert   *testcert.Cert
	log    testenv.Log
	addr   string // offers STARTTLS
}

func start(t *testing.T, config Config, policies ...mailqueue.Policy) *fixture {
	t.Helper()
	t.Parallel()
	f := startServer(t, config, policies...)
	f.addr = f.listen(Service{TLS: f.cert.Server()})
	return f
}

// startServer is start without a listener.
func startServer(t *testing.T, config Config, policies ...mailqueue.Policy) *fixture {
	t.Helper()
	f := &fixture{t: t, cert: testcert.New(t)}
	quiet := slog.New(slog.DiscardHandler)
	store, err := spool.Open(t.TempDir(), spool.Options{Logger: quiet})
	must(t, err)
	f.store = &watchedStore{Store: store}
	f.broker, err = mailqueue.Open(f.store, mailqueue.Config{Logger: quiet, Policies: policies})
	must(t, err)
	t.Cleanup(func() { must(t, f.broker.Close()) })

	config.Hostname, config.Logger = "relay.test", slog.New(slog.NewTextHandler(&f.log, nil))
	f.server, err = New(f.broker, config)
	must(t, err)
	return f
}

func (f *fixture) listen(service Service) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(f.t, err)
	return f.serve(listener, service)
}

func (f *fixture) serve(listener net.Listener, service Service) string {
	served := make(chan error)
	go func() { served <- f.server.Serve(listener, service) }()
	f.t.Cleanup(func() {
		_ = f.server.Shutdown(f.t.Context()) // which has ended
		must(f.t, <-served)
	})
	return listener.Addr().String()
}

// mails returns all that is queued.
func (f *fixture) mails() (mails []*mailqueue.Envelope) {
	f.t.Helper()
	for mail, err := range f.broker.Browse(f.t.Context(), mailqueue.Filter{}) {
		must(f.t, err)
		mails = append(mails, mail)
	}
	return mails
}

// last returns the newest mail, its Received header, and the rest of its body.
func (f *fixture) last() (mail *mailqueue.Envelope, received, body string) {
	f.t.Helper()
	mails := f.mails()
	if len(mails) == 0 {
		f.t.Fatal("no mail is queued")
	}
	mail = mails[len(mails)-1]
	reader, err := f.broker.Body(f.t.Context(), mail.ID)
	must(f.t, err)
	content, err := io.ReadAll(reader)
	must(f.t, err)
	received = receivedPattern.FindString(string(content))
	return mail, received, string(content[len(received):])
}

var receivedPattern = regexp.MustCompile(`(?s)^Received: .*?;\r\n\t.*?\r\n`)

// wantNothingLeft waits for all sessions to end, and checks that they stored nothing.
func (f *fixture) wantNothingLeft() {
	f.t.Helper()
	f.awaitConnections(0)
	equal(f.t, "queued mails", len(f.mails()), 0)
	for _, id := range f.store.bodies() {
		if _, err := f.store.Chunk(f.t.Context(), id, 0); !errors.Is(err, mailqueue.ErrNotFound) {
			f.t.Errorf("the body %v is still stored (error %v)", id, err)
		}
	}
}

func (f *fixture) awaitConnections(n int) {
	f.t.Helper()
	testenv.Eventually(f.t, "connections to end", func() bool { return f.server.Stats().Connections == n })
}

func (f *fixture) wantLog(text string) {
	f.t.Helper()
	if !strings.Contains(f.log.String(), text) {
		f.t.Errorf("the log lacks %q:\n%s", text, f.log.String())
	}
}

// A watchedStore notes which bodies have chunks, and can refuse new mail.
type watchedStore struct {
	mailqueue.Store
	refusal      atomic.Pointer[error]
	beforeCommit atomic.Pointer[func()]

	mu  sync.Mutex
	ids []mailqueue.ID
}

func (s *watchedStore) Commit(ctx context.Context, batches []*mailqueue.Batch) {
	if hook := s.beforeCommit.Load(); hook != nil {
		(*hook)()
	}
	for _, batch := range batches {
		if err := s.refusal.Load(); err != nil && len(batch.Chunks)+len(batch.Puts) > 0 {
			batch.Err = *err
			continue
		}
		s.Store.Commit(ctx, []*mailqueue.Batch{batch})
		s.mu.Lock()
		for _, chunk := range batch.Chunks {
			s.ids = append(s.ids, chunk.ID)
		}
		s.mu.Unlock()
	}
}

func (s *watchedStore) bodies() []mailqueue.ID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(s.ids)))
}

// A client plays one side of a dialogue.
type client struct {
	*fixture
	conn net.Conn
	in   *bufio.Reader
}

// dial connects, and leaves the greeting unread.
func (f *fixture) dial(addr string) *client {
	f.t.Helper()
	conn, err := net.Dial("tcp", addr)
	must(f.t, err)
	f.t.Cleanup(func() { conn.Close() })
	must(f.t, conn.SetDeadline(time.Now().Add(testenv.Patience)))
	return &client{f, conn, bufio.NewReader(conn)}
}

// hello returns a client that has said EHLO.
func (f *fixture) hello() *client {
	f.t.Helper()
	return f.dial(f.addr).talk("< 220\n> EHLO client.test\n< 250")
}

// talk plays a script. It sends each run of "> " lines in one write, and holds
// each "< " line against the start of the last line of the next reply.
func (c *client) talk(script string) *client {
	c.t.Helper()
	var unsent string
	for line := range strings.Lines(script) {
		line = strings.TrimSuffix(strings.TrimLeft(line, "\t"), "\n")
		if text, ok := strings.CutPrefix(line, ">"); ok {
			unsent += strings.TrimPrefix(text, " ") + "\r\n"
		} else if line != "" {
			c.send(unsent).expect(strings.TrimPrefix(line, "< "))
			unsent = ""
		}
	}
	return c.send(unsent)
}

func (c *client) send(text string) *client {
	c.t.Helper()
	if text != "" {
		_, err := io.WriteString(c.conn, text)
		must(c.t, err)
	}
	return c
}

// expect returns all lines of the next reply. The reply "EOF" is the server hanging up.
func (c *client) expect(want string) (reply string) {
	c.t.Helper()
	for {
		line, err := c.in.ReadString('\n')
		if err != nil && line == "" && !errors.Is(err, os.ErrDeadlineExceeded) {
			line = "EOF"
		}
		reply += line
		if len(line) > 3 && line[3] == '-' {
			continue
		}
		if !strings.HasPrefix(line, want) {
			c.t.Fatalf("got %q (error %v), want %q", reply, err, want)
		}
		return reply
	}
}

func (c *client) handshake() *client {
	c.t.Helper()
	conn := tls.Client(c.conn, c.cert.Client())
	must(c.t, conn.Handshake())
	c.conn, c.in = conn, bufio.NewReader(conn)
	return c
}

func (c *client) startTLS() *client {
	c.t.Helper()
	return c.talk("> STARTTLS\n< 220").handshake().talk("> EHLO client.test\n< 250")
}

// envelope gets as far as the body.
func (c *client) envelope() *client {
	c.t.Helper()
	return c.talk("> MAIL FROM:<ann@example.com>\n> RCPT TO:<bob@example.org>\n< 250\n< 250")
}

func (c *client) data() *client {
	c.t.Helper()
	return c.talk("> DATA\n< 354")
}

// finish sends a body for the envelope so far, and expects it to be queued.
func (c *client) finish() *client {
	c.t.Helper()
	return c.data().talk("> Subject: hello\n> .\n< 250 2.0.0 Ok: queued as ")
}

// lines returns a body of exactly size bytes.
func lines(size int) string {
	line := strings.Repeat("x", 78) + "\r\n"
	return strings.Repeat(line, size/len(line)+1)[:size-2] + "\r\n"
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}
