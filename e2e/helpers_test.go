package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/smtp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"example.com/mailqueued/client"
	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/daemon"
	"example.com/mailqueued/mailqueue"
)

const sender = "ann@example.org"

func start(t *testing.T, args ...string) *daemon.Daemon {
	t.Helper()
	return daemon.Start(t, daemon.Options{Args: args})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// send submits a small mail over SMTP.
func send(t *testing.T, d *daemon.Daemon, to string) {
	t.Helper()
	check(t, trySend(d, to))
}

func trySend(d *daemon.Daemon, to string) error {
	return smtp.SendMail(d.SMTP, nil, sender, []string{to}, []byte("From: "+sender+"\r\nSubject: Hello\r\n\r\nHi.\r\n"))
}

func connect(t *testing.T, d *daemon.Daemon) *client.Client {
	t.Helper()
	api, err := client.New(client.Config{URL: d.URL, Token: d.Token})
	check(t, err)
	t.Cleanup(func() { api.Close() })
	return api
}

// fill enqueues n copies of a mail for delivery, over HTTP.
func fill(t *testing.T, api *client.Client, n int, mail mailqueue.Mail) {
	t.Helper()
	const producers = 500
	var all sync.WaitGroup
	for first := range min(n, producers) {
		all.Go(func() {
			for i := first; i < n; i += producers {
				if _, err := api.Queue("relay").Enqueue(t.Context(), mail, strings.NewReader("Subject: Bulk\r\n\r\n")); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	if all.Wait(); t.Failed() {
		t.FailNow()
	}
}

func awaitCounts(t *testing.T, api *client.Client, what string, done func(mailqueue.Counts) bool) {
	t.Helper()
	testenv.Eventually(t, what, func() bool {
		counts, err := api.Counts(t.Context())
		check(t, err)
		return done(counts["relay"])
	})
}

func awaitEmpty(t *testing.T, d *daemon.Daemon) {
	t.Helper()
	awaitCounts(t, connect(t, d), "an empty queue", func(c mailqueue.Counts) bool { return c.Size() == 0 })
}

// awaitLog waits for a line that has all the given pieces.
func awaitLog(t *testing.T, d *daemon.Daemon, pieces ...string) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprintf("a log line with %q", pieces), func() bool { return countLines(d.Log(), pieces...) > 0 })
}

func countLines(text string, pieces ...string) (n int) {
lines:
	for line := range strings.Lines(text) {
		for _, piece := range pieces {
			if !strings.Contains(line, piece) {
				continue lines
			}
		}
		n++
	}
	return n
}

var oneShot = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: testenv.Patience}

// get returns the status and body of a GET, with the token unless that is empty.
func get(t *testing.T, web *http.Client, url, token string) (int, string) {
	t.Helper()
	request, err := http.NewRequest(http.MethodGet, url, nil)
	check(t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := web.Do(request)
	check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(t, err)
	return response.StatusCode, string(body)
}

type result struct {
	stdout, stderr string
	code           int
}

// run runs a program to its end.
func run(t *testing.T, stdin, program string, args ...string) result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = daemon.Environ(), strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		check(t, err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// mustRun returns the output of a program that has to succeed.
func mustRun(t *testing.T, stdin, program string, args ...string) string {
	t.Helper()
	r := run(t, stdin, program, args...)
	if r.code != 0 {
		t.Fatalf("%s exited with %d:\n%s%s", program, r.code, r.stdout, r.stderr)
	}
	return r.stdout
}
