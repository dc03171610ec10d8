package client_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"example.com/mailqueued/client"
	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/mailqueue"
)

func TestFindingTheToken(t *testing.T) {
	r := start(t, mailqueue.Config{})
	state := t.TempDir()
	t.Setenv("MAILQUEUE_URL", r.web.Listener.Addr().String()+"/")
	t.Setenv("MAILQUEUE_TOKEN", "")
	t.Setenv("STATE_DIRECTORY", t.TempDir())
	t.Setenv("XDG_STATE_HOME", state)
	file := filepath.Join(state, "mailqueued", "token")

	_, err := client.New(client.Config{TokenFile: file})
	is(t, err, client.ErrUnauthorized)
	mentions(t, err, file)

	ok(t, os.Mkdir(filepath.Dir(file), 0o700))
	ok(t, os.WriteFile(file, []byte(token+"\n"), 0o600))
	_, err = connect(t, client.Config{}).Status(r.ctx)
	ok(t, err)

	// New does not connect, so nothing is sent to this name.
	_, err = client.New(client.Config{URL: "https://daemon.invalid"})
	mentions(t, err, "set MAILQUEUE_TOKEN")

	t.Setenv("MAILQUEUE_TOKEN", "wrong")
	_, err = connect(t, client.Config{}).Status(r.ctx)
	is(t, err, client.ErrUnauthorized)
	mentions(t, err, "refused the token from MAILQUEUE_TOKEN")

	_, err = client.New(client.Config{URL: "ftp://127.0.0.1"})
	mentions(t, err, "bad URL")
}

func TestNoDaemonAtTheURL(t *testing.T) {
	t.Parallel()
	c := connect(t, client.Config{URL: testenv.FreeAddr(t), Token: token})
	_, err := c.Queue("q").Enqueue(t.Context(), mailqueue.Mail{}, nil)
	is(t, err, client.ErrUnreachable)
	_, err = c.Queue("q").Consumer(t.Context(), client.ConsumerOptions{})
	is(t, err, client.ErrUnreachable)

	for _, status := range []int{http.StatusOK, http.StatusNoContent, http.StatusNotFound} {
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			_, _ = io.WriteString(w, "<html>")
		}))
		t.Cleanup(other.Close)
		_, err = connect(t, client.Config{URL: other.URL, Token: token}).Queue("q").Enqueue(t.Context(), mailqueue.Mail{}, nil)
		mentions(t, err, "does not answer like mailqueued")
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{})
	secure := httptest.NewTLSServer(r.api.Load())
	t.Cleanup(secure.Close)
	authorities := x509.NewCertPool()
	authorities.AddCert(secure.Certificate())
	c := connect(t, client.Config{URL: secure.URL, Token: token, TLS: &tls.Config{RootCAs: authorities, MinVersion: tls.VersionTLS13}})
	consumer, err := c.Queue("q").Consumer(r.ctx, client.ConsumerOptions{})
	ok(t, err)
	r.enqueue(mailqueue.Mail{}, "hello")
	equal(t, "body", r.body(r.receive(consumer)), "hello")
	ok(t, consumer.Close())
}

func TestCloseEndsConsumersAndEnqueues(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{})
	consumer := r.consumer(client.ConsumerOptions{})
	ok(t, r.Close())
	_, err := consumer.Receive(r.ctx)
	is(t, err, mailqueue.ErrClosed)
	_, err = r.queue.Enqueue(r.ctx, mailqueue.Mail{}, nil)
	is(t, err, mailqueue.ErrClosed)
}
