package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/smtp"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/mailqueued/client"
	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/daemon"
	"example.com/mailqueued/internal/testenv/smtpsink"
	"example.com/mailqueued/mailqueue"
)

func TestAReloadedRouteTakesMailThatIsAlreadyQueued(t *testing.T) {
	t.Parallel()
	sink := smtpsink.Start(t, smtpsink.Options{})
	d := start(t)
	awaitLog(t, d, "level=WARN", "mail will wait")
	send(t, d, "early@example.net")

	check(t, d.Reload(fmt.Sprintf("relay = %q\ntrash.max_age = '1h'", sink.Addr)))
	sink.Wait(t, 1)
	awaitLog(t, d, "needs a restart", "setting=trash.max_age")

	check(t, d.Reload("relay = '127.0.0.1:1'\nlifetime = 'long'"))
	awaitLog(t, d, "level=ERROR", "old settings stay", d.ConfigFile()+":2:")
	send(t, d, "late@example.net")
	sink.Wait(t, 2)
}

func TestAReloadChangesPoliciesAndWhoIsTrusted(t *testing.T) {
	t.Parallel()
	d := start(t)
	send(t, d, "bob@example.net")
	check(t, d.Reload("[[policy]]\nqueues = 'relay'\nmax_mails = 1"))
	contains(t, fmt.Sprint(trySend(d, "bob@example.net")), "452")

	check(t, d.Reload("[ingress]\ntrusted_networks = []\naccepted_domains = ['example.org']"))
	contains(t, fmt.Sprint(trySend(d, "bob@example.net")), "5.7.1")
	send(t, d, "ann@example.org")
}

func TestAGracefulStopLetsTransfersFinish(t *testing.T) {
	t.Parallel()
	answer := make(chan struct{})
	sink := smtpsink.Start(t, smtpsink.Options{Script: func(step smtpsink.Step) string {
		if step.Verb == smtpsink.Dot {
			select {
			case <-answer:
			case <-t.Context().Done():
			}
		}
		return ""
	}})
	d := daemon.Start(t, daemon.Options{Args: []string{"--relay", sink.Addr}, Config: `stop_timeout = "1h"`})
	send(t, d, "outgoing@example.net")
	testenv.Eventually(t, "the outgoing mail's last dot", func() bool { return sink.Count(smtpsink.Dot) == 1 })
	_, err := connect(t, d).Queue("other").Consumer(t.Context(), client.ConsumerOptions{}) // a stream that never ends by itself
	check(t, err)
	idle, incoming := greet(t, d), greet(t, d)
	check(t, incoming.Mail(sender))
	check(t, incoming.Rcpt("incoming@example.net"))
	body, err := incoming.Data()
	check(t, err)

	check(t, d.Signal(syscall.SIGTERM))
	_, _, err = idle.Text.ReadResponse(421)
	check(t, err)
	_, err = io.WriteString(body, "Subject: Just in time\r\n\r\n")
	check(t, err)
	check(t, body.Close())
	close(answer)
	check(t, d.Wait())
	contains(t, d.Log(), "to=incoming@example.net", "msg=delivered", "msg=stopped")

	check(t, d.Resume())
	awaitEmpty(t, d)
	if mails := sink.Mails(); len(mails) != 2 || mails[0].To[0] == mails[1].To[0] {
		t.Errorf("each mail should arrive once, but the next hop got %+v", mails)
	}
}

func greet(t *testing.T, d *daemon.Daemon) *smtp.Client {
	t.Helper()
	session, err := smtp.Dial(d.SMTP)
	check(t, err)
	t.Cleanup(func() { session.Close() })
	check(t, session.Hello("client.test"))
	return session
}

func TestAStuckTransferDoesNotHoldUpAStop(t *testing.T) {
	t.Parallel()
	for name, timeout := range map[string]string{"time-out": "100ms", "second signal": "1h"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sink := smtpsink.Start(t, smtpsink.Options{Script: smtpsink.On(smtpsink.Dot, smtpsink.Silence)})
			d := daemon.Start(t, daemon.Options{Args: []string{"--relay", sink.Addr}, Config: fmt.Sprintf("stop_timeout = %q", timeout)})
			send(t, d, "bob@example.net")
			testenv.Eventually(t, "the mail's last dot", func() bool { return sink.Count(smtpsink.Dot) == 1 })

			check(t, d.Signal(syscall.SIGINT))
			if name == "second signal" {
				awaitLog(t, d, "msg=stopping")
				check(t, d.Signal(syscall.SIGINT))
			}
			check(t, d.Wait())

			d.Args = nil
			check(t, d.Resume())
			awaitCounts(t, connect(t, d), "the mail to be still queued", func(c mailqueue.Counts) bool { return c.Size() == 1 })
		})
	}
}

func TestASecondSignalCountsHoweverSoonItComes(t *testing.T) {
	t.Parallel()
	sink := smtpsink.Start(t, smtpsink.Options{Script: smtpsink.On(smtpsink.Dot, smtpsink.Silence)})
	d := daemon.Start(t, daemon.Options{Args: []string{"--relay", sink.Addr}, Config: `stop_timeout = "1h"`})
	send(t, d, "bob@example.net")
	testenv.Eventually(t, "the mail's last dot", func() bool { return sink.Count(smtpsink.Dot) == 1 })

	// A reload from a pipe keeps the daemon from acting on the first signal before it has the second.
	check(t, os.Remove(d.ConfigFile()))
	check(t, syscall.Mkfifo(d.ConfigFile(), 0o600))
	check(t, d.Signal(syscall.SIGHUP))
	pipe, err := os.OpenFile(d.ConfigFile(), os.O_WRONLY, 0)
	check(t, err)
	check(t, d.Signal(syscall.SIGINT))
	check(t, d.Signal(syscall.SIGTERM))
	_, err = pipe.WriteString(d.Config)
	check(t, errors.Join(err, pipe.Close()))
	check(t, d.Wait())
}

func TestASignalDuringTheStartIsNoFailure(t *testing.T) {
	t.Parallel()
	database, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer database.Close()
	var log strings.Builder
	process := exec.CommandContext(t.Context(), testenv.Binary(t, "mailqueued"), "--data", t.TempDir(), "--smtp", "off",
		"--http", "127.0.0.1:0", "--hostname", daemon.Hostname, "--store", "postgres://ann@"+database.Addr().String()+"/mail?sslmode=disable&connect_timeout=60")
	process.Env, process.Stderr = daemon.Environ(), &log
	check(t, process.Start())
	check(t, database.(*net.TCPListener).SetDeadline(time.Now().Add(testenv.Patience)))
	unanswered, err := database.Accept()
	check(t, err)
	defer unanswered.Close()

	check(t, process.Process.Signal(syscall.SIGTERM))
	if err := process.Wait(); err != nil {
		t.Errorf("it ended with %v:\n%s", err, &log)
	}
}
