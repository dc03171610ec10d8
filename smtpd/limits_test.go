package smtpd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/mailqueue"
)

func TestLongCommands(t *testing.T) {
	c := start(t, Config{}).hello()
	noop := func(size int) string { return "NOOP " + strings.Repeat("x", size-7) + "\r\n" }
	c.send(noop(maxCommandBytes) + noop(maxCommandBytes+1) + noop(20_000) + noop(10)).talk("< 250\n< 500 5.5.2\n< 500 5.5.2\n< 250")
	c.send(strings.Repeat("x", 100_000)).talk("< 500 5.5.2\n< EOF")
}

func TestTooManyRecipients(t *testing.T) {
	f := start(t, Config{MaxRecipients: 2, MaxErrors: 3})
	f.hello().envelope().talk("> RCPT TO:<cat@example.org>\n< 250").
		talk(strings.Repeat("> RCPT TO:<dan@example.org>\n< 452 4.5.3\n", 5)).finish()
	queued, _, _ := f.last()
	equal(t, "recipients", len(queued.Recipients), 2)
}

func TestRecipientsNeverOutgrowTheEnvelope(t *testing.T) {
	f := start(t, Config{})
	c := f.hello().envelope()
	address := strings.Repeat("x", 450) + "@example.org"
	for strings.HasPrefix(c.send(fmt.Sprintf("RCPT TO:<%s> ORCPT=rfc822;%[1]s\r\n", address)).expect(""), "250") {
		continue
	}
	c.finish()
	if queued, _, _ := f.last(); len(queued.Recipients) < 100 || len(queued.Recipients) >= DefaultMaxRecipients {
		t.Errorf("the mail has %d recipients", len(queued.Recipients))
	}
}

func TestTooManyErrors(t *testing.T) {
	f := start(t, Config{MaxErrors: 3, TrustedNetworks: trustNobody, AcceptedDomains: []string{"example.org"}})
	const twoErrors = "> XYZ\n< 500\n> MAIL FROM:<> RET=no\n< 501\n"
	f.hello().talk(twoErrors).envelope().finish().talk(twoErrors + "> DATA\n> NOOP\n< 503\n< 421 4.7.0\n< EOF")
	f.hello().talk(strings.Repeat("> NOOP\n< 250\n", maxIdleCommands+2) + "< 421 4.7.0")
}

func TestConnectionLimit(t *testing.T) {
	f := start(t, Config{MaxConnections: 2})
	first, second := f.hello(), f.hello()
	other := f.listen(Service{})
	for range 50 {
		f.dial(other).talk("< 421 4.3.2\n< EOF")
	}
	f.dial(f.listen(Service{TLS: f.cert.Server(), ImplicitTLS: true})).expect("EOF")
	equal(t, "stats", f.server.Stats(), Stats{Connections: 2, TurnedAway: 51})
	second.envelope().finish()
	first.talk("> QUIT\n< 221\n< EOF")
	f.hello()
}

func TestConnectionLimitPerClient(t *testing.T) {
	f := start(t, Config{MaxConnectionsPerClient: 1, TrustedNetworks: trustNobody})
	first := f.hello()
	f.dial(f.addr).talk("< 421 4.7.0\n< EOF")
	first.talk("> QUIT\n< 221\n< EOF")
	f.hello()

	proxied := f.listen(Service{Proxies: loopback})
	f.dial(proxied).talk("> PROXY TCP6 2001:db8::1 2001:db8::25 1000 25\n< 220")
	f.dial(proxied).talk("> PROXY TCP6 2001:db8::2 2001:db8::25 1000 25\n< 421 4.7.0")
	f.dial(proxied).talk("> PROXY TCP6 2001:db8:0:1::1 2001:db8::25 1000 25\n< 220")

	must(t, f.server.Reconfigure(Config{MaxConnectionsPerClient: 1}))
	f.hello() // now trusted
}

// A starvedListener has no descriptors for its first few connections.
type starvedListener struct {
	net.Listener
	failures int
}

func (l *starvedListener) Accept() (net.Conn, error) {
	if l.failures--; l.failures >= 0 {
		return nil, &net.OpError{Op: "accept", Err: []error{syscall.EMFILE, syscall.ENOBUFS}[l.failures%2]}
	}
	return l.Listener.Accept()
}

func TestAcceptOutlastsALackOfDescriptors(t *testing.T) {
	f := start(t, Config{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	f.dial(f.serve(&starvedListener{listener, 4}, Service{})).expect("220")
	f.wantLog("too many open files")
}

// pipeListener hands out in-memory connections, on which time can be faked.
type pipeListener chan net.Conn

func (l pipeListener) Addr() net.Addr { return &net.UnixAddr{} }
func (l pipeListener) Close() error   { close(l); return nil }
func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func TestSlowClients(t *testing.T) {
	const envelope = "EHLO client.test\r\nMAIL FROM:<>\r\nRCPT TO:<postmaster>\r\n"
	const timeout, pause = time.Second, 990 * time.Millisecond
	for name, test := range map[string]struct {
		start, drip string
		drips       int
		end, want   string
	}{
		"silent":                  {want: "421 4.4.2"},
		"silent in a body":        {start: envelope + "DATA\r\n" + lines(2*mailqueue.ChunkSize), want: "421 4.4.2"},
		"silent between chunks":   {start: envelope + "BDAT 1\r\nx", want: "421 4.4.2"},
		"dripping a command":      {start: "NOOP ", drip: "x", drips: 2, end: "\r\nQUIT\r\n", want: "421 4.4.2"},
		"dripping a body":         {start: envelope + "DATA\r\n", drip: "NOOP\r\n", drips: 12, end: ".\r\nQUIT\r\n", want: "421 4.4.2"},
		"dripping chunks":         {start: envelope, drip: "BDAT 1\r\nx", drips: 13, end: "BDAT 0 LAST\r\nQUIT\r\n", want: "421 4.4.2"},
		"pausing within a body":   {start: envelope + "DATA\r\n", drip: "text\r\n", drips: 5, end: ".\r\nQUIT\r\n", want: "221"},
		"slow but steady":         {start: envelope + "DATA\r\n", drip: lines(1000), drips: 12, end: ".\r\nQUIT\r\n", want: "221"},
		"silent in the handshake": {start: "STARTTLS\r\n", want: "220 2.0.0"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := startServer(t, Config{IdleTimeout: timeout})
				conn := f.pipe(Service{TLS: f.cert.Server()})
				go func() {
					_, err := io.WriteString(conn, test.start)
					for i := 0; i < test.drips && err == nil; i++ {
						time.Sleep(pause)
						_, err = io.WriteString(conn, test.drip)
					}
					_, _ = io.WriteString(conn, test.end)
				}()
				all, _ := io.ReadAll(conn)
				time.Sleep(pause) // for the writer to notice
				replies := strings.Split(strings.TrimSpace(string(all)), "\r\n")
				if !strings.HasPrefix(replies[len(replies)-1], test.want) {
					t.Errorf("got %q, want it to end with %s", all, test.want)
				}
				if test.want == "221" {
					equal(t, "mails", len(f.mails()), 1)
				} else {
					f.wantNothingLeft()
				}
			})
		})
	}
}

func TestClientThatReadsNothingIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startServer(t, Config{IdleTimeout: time.Second})
		defer f.pipe(Service{}).Close()
		synctest.Wait()
		equal(t, "connections", f.server.Stats().Connections, 1)
		time.Sleep(2 * time.Second)
		equal(t, "connections after the time-out", f.server.Stats().Connections, 0)
	})
}

func (f *fixture) pipe(service Service) net.Conn {
	listener := make(pipeListener)
	f.serve(listener, service)
	near, far := net.Pipe()
	listener <- far
	return near
}

// helloOverPipe is hello for a test with fake time. The client is a stranger.
func (f *fixture) helloOverPipe() *client {
	f.t.Helper()
	conn := f.pipe(Service{})
	f.t.Cleanup(func() { conn.Close() })
	return (&client{f, conn, bufio.NewReader(conn)}).talk("< 220\n> EHLO client.test\n< 250")
}

func TestShutdownLetsMailsFinish(t *testing.T) {
	f := start(t, Config{})
	idle, encrypted := f.hello(), f.hello().startTLS()
	addressing, sending := f.hello().envelope(), f.hello().envelope().data().talk("> first line")
	done := make(chan error)
	go func() { done <- f.server.Shutdown(context.Background()) }()

	idle.talk("< 421 4.3.2\n< EOF").conn.Close()
	encrypted.talk("< 421 4.3.2\n< EOF").conn.Close()
	addressing.finish().talk("< 421 4.3.2\n< EOF").conn.Close()
	sending.talk("> .\n> MAIL FROM:<>\n< 250 2.0.0 Ok: queued\n< 421 4.3.2\n< EOF").conn.Close()
	must(t, <-done)
	equal(t, "mails", len(f.mails()), 2)
}

func TestShutdownCutsOffAtItsDeadline(t *testing.T) {
	f := start(t, Config{}, mailqueue.Policy{Queues: "relay", MaxMails: 1, Block: true})
	f.hello().envelope().finish().talk("> QUIT\n< 221")
	big := lines(2 * mailqueue.ChunkSize)
	stalled, blocked := f.hello().envelope().data().send(big), f.hello().envelope().data().send(big+".\r\n")
	testenv.Eventually(t, "both bodies to reach the store", func() bool { return len(f.store.bodies()) == 2 })

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := f.server.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Shutdown returned %v", err)
	}
	equal(t, "connections", f.server.Stats().Connections, 0)
	stalled.talk("< 421 4.3.2\n< EOF")
	blocked.expect("4")
	f.purge()
	f.wantNothingLeft()
}

// Without its 250, the client would send the mail again.
func TestAMailWhoseSyncOutlastsTheCutIsAcknowledged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startServer(t, Config{AcceptedDomains: []string{"example.org"}})
		c := f.helloOverPipe().envelope().data()
		f.store.beforeCommit.Store(new(func() { time.Sleep(4 * partingTime) }))
		c.talk("> .")
		synctest.Wait()
		f.cutOff()
		c.talk("< 250 2.0.0 Ok: queued\n< 421 4.3.2\n< EOF")
	})
}

func TestASlowReaderCannotDragOutTheCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startServer(t, Config{AcceptedDomains: []string{"example.org"}, MaxErrors: 10_000})
		c := f.helloOverPipe().envelope().send(strings.Repeat("HELP\r\n", 5000))
		synctest.Wait()
		f.cutOff()
		began := time.Now()
		for err, replies := error(nil), make([]byte, writeBufferBytes); err == nil; _, err = c.conn.Read(replies) {
			time.Sleep(partingTime / 2)
		}
		if took := time.Since(began); took > 3*partingTime {
			t.Errorf("the session went on for %v", took)
		}
	})
}

// cutOff begins a shutdown that has no time left.
func (f *fixture) cutOff() {
	ended, cancel := context.WithCancel(f.t.Context())
	cancel()
	go func() { _ = f.server.Shutdown(ended) }()
	synctest.Wait()
}

func TestServeReportsAClosedListener(t *testing.T) {
	listener := make(pipeListener, 1)
	f := startServer(t, Config{})
	if err := f.server.Serve(closedListener{listener}, Service{}); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Serve returned %v", err)
	}
}

type closedListener struct{ pipeListener }

func (closedListener) Accept() (net.Conn, error) { return nil, net.ErrClosed }

func TestReconfigureReachesOpenSessions(t *testing.T) {
	f := start(t, Config{})
	c := f.hello().envelope()
	config := Config{TrustedNetworks: trustNobody, Logger: f.server.settings.Load().Logger}
	must(t, f.server.Reconfigure(config))
	if f.server.Reconfigure(Config{MaxErrors: -1}) == nil {
		t.Error("a negative limit was taken")
	}
	c.finish().talk("> MAIL FROM:<>\n> RCPT TO:<bob@example.org>\n< 250\n< 550")
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, settings := range map[string]interface{ Validate() error }{
		"open relay":       Config{AcceptedDomains: []string{"*"}},
		"accepted domain":  Config{AcceptedDomains: []string{"a b"}},
		"host name":        Config{Hostname: "relay\r\n"},
		"postmaster":       Config{Postmaster: "a@b@c"},
		"idle time-out":    Config{IdleTimeout: -time.Second},
		"recipient limit":  Config{MaxRecipients: mailqueue.MaxRecipients + 1},
		"trusted networks": Config{TrustedNetworks: make([]netip.Prefix, 1)},
		"certificate":      Service{ImplicitTLS: true},
		"queue":            Service{Queue: "a\nb"},
		"trash":            Service{Queue: mailqueue.TrashQueue},
	} {
		if err := settings.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
}

func TestLogIsRationedByMessage(t *testing.T) {
	var budget logBudget
	now, written := time.Now(), 0
	for range logLinesPerWindow + 7 {
		if ok, _ := budget.spend("flood", now); ok {
			written++
		}
	}
	equal(t, "lines", written, logLinesPerWindow)
	ok, _ := budget.spend("other", now)
	equal(t, "another message is written", ok, true)
	ok, omitted := budget.spend("flood", now.Add(logWindow))
	equal(t, "the next window", fmt.Sprint(ok, omitted), "true 7")
}
