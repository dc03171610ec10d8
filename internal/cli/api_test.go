package cli_test

import (
	"context"
	"io"
	"log/slog"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"

	"example.com/mailqueued/internal/httpapi"
	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/mailqueue"
)

// A stalledAPI is the real API on a broker whose bounces never end, so that a
// test can meet a task while it runs.
type stalledAPI struct {
	t        *testing.T
	url      string
	bouncing chan struct{}
}

func startStalledAPI(t *testing.T, config httpapi.Config) *stalledAPI {
	api := &stalledAPI{t: t, bouncing: make(chan struct{})}
	begun := sync.OnceFunc(func() { close(api.bouncing) })
	broker := testenv.Broker(t, mailqueue.Config{
		Bouncer: func(ctx context.Context, _ *mailqueue.Envelope, _ io.Reader, _ string) (*mailqueue.Submission, error) {
			begun()
			<-ctx.Done()
			return nil, ctx.Err()
		},
	})
	for _, user := range []string{"mallory", "ann", "mallory"} {
		mail := mailqueue.Mail{Sender: "a@example.com", Recipients: mailqueue.To("b@example.org"), Origin: mailqueue.Origin{User: user}}
		if _, err := broker.Queue("relay").Enqueue(t.Context(), mail, strings.NewReader("Text.")); err != nil {
			t.Fatal(err)
		}
	}
	config.Token, config.Logger = "token", slog.New(slog.DiscardHandler)
	handler, err := httpapi.New(broker, config)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	t.Cleanup(handler.Close)
	api.url = server.URL
	return api
}

// start runs the program, and returns a function that checks how it ends.
func (api *stalledAPI) start(args ...string) (*os.Process, func(code int, pattern string) string) {
	var output strings.Builder
	cmd := exec.CommandContext(api.t.Context(), testenv.Binary(api.t, "mailqueue"), args...)
	cmd.Env = []string{"MAILQUEUE_URL=" + api.url, "MAILQUEUE_TOKEN=token"}
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil {
		api.t.Fatal(err)
	}
	return cmd.Process, func(code int, pattern string) string {
		api.t.Helper()
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != code || !regexp.MustCompile(pattern).MatchString(output.String()) {
			api.t.Fatalf("%q ended with %v and printed:\n%s\nwant the code %d and %q", args, err, &output, code, pattern)
		}
		return strings.TrimSpace(output.String())
	}
}

func (api *stalledAPI) expect(code int, pattern string, args ...string) string {
	api.t.Helper()
	_, wait := api.start(args...)
	return wait(code, pattern)
}

func TestCtrlCCancelsTheTask(t *testing.T) {
	t.Parallel()
	api := startStalledAPI(t, httpapi.Config{})
	process, wait := api.start("bounce", "--all", "--yes")
	<-api.bouncing
	if err := process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	wait(130, "interrupt")
	api.expect(0, "bounce +canceled", "tasks")
	api.expect(0, "3 mails", "summary")
}

func TestCancelStopsADetachedTask(t *testing.T) {
	t.Parallel()
	api := startStalledAPI(t, httpapi.Config{})
	id := api.expect(0, `^\S+\n$`, "bounce", "--user", "mallory", "--yes", "--detach")
	<-api.bouncing
	api.expect(0, "running .*user=mallory", "tasks")
	_, wait := api.start("tasks", id, "--wait")
	api.expect(0, "is canceled, after 0 mails", "cancel", id[:8])
	wait(1, "Status +canceled")
}

func TestOneUsersMailIsFoundAndDeleted(t *testing.T) {
	t.Parallel()
	api := startStalledAPI(t, httpapi.Config{})
	api.expect(0, "(?s)mallory +relay +2 .*ann +relay +1 ", "summary", "--by", "user")
	api.expect(0, "^Deleted 2 mails", "delete", "--user", "mallory", "--yes")
	api.expect(0, `^[^\n]*"user":"ann"[^\n]*\n$`, "list", "--json")
}

func TestAFailedBackupLeavesNoFile(t *testing.T) {
	t.Parallel()
	api := startStalledAPI(t, httpapi.Config{Backup: func(_ context.Context, w io.Writer) error {
		_, _ = w.Write(make([]byte, 1<<20))
		return io.ErrUnexpectedEOF
	}})
	dir := t.TempDir()
	api.expect(69, "daemon", "backup", dir+"/spool.backup")
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestCheckFailsWhileProblemsAreLeft(t *testing.T) {
	t.Parallel()
	api := startStalledAPI(t, httpapi.Config{Check: func(_ context.Context, repair bool, problem func(string)) (httpapi.CheckTotals, error) {
		problem("a counter is wrong")
		totals := httpapi.CheckTotals{Mails: 3, Problems: 1}
		if repair {
			totals.Repaired = 1
		}
		return totals, nil
	}})
	api.expect(65, "(?s)a counter is wrong.*1 problem, 0 repaired.*--repair", "check")
	api.expect(0, "1 problem, 1 repaired", "check", "--repair")
}
