package cluster

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/daemon"
	"example.com/mailqueued/internal/testenv/postgres"
	"example.com/mailqueued/mailqueue"
)

func cli(t *testing.T, d *daemon.Daemon, args ...string) string {
	t.Helper()
	cmd := exec.Command(testenv.Binary(t, "mailqueue"), args...)
	cmd.Env = append(daemon.Environ(), d.ClientEnv()...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("mailqueue %v: %v\n%s", args, err, output)
	}
	return string(output)
}

// contents describes all that a move must keep, one line for each mail or rule.
func contents(t *testing.T, d *daemon.Daemon) (lines []string) {
	api := connect(t, d)
	for e, err := range api.Browse(t.Context(), mailqueue.Filter{}) {
		must(t, err)
		body, err := api.Body(t.Context(), e.ID)
		must(t, err)
		digest := sha256.New()
		_, err = io.Copy(digest, body)
		must(t, err)
		must(t, body.Close())
		e.ID = 0
		lines = append(lines, fmt.Sprintf("%+v %x", *e, digest.Sum(nil)))
	}
	rules, err := api.Rules(t.Context())
	must(t, err)
	for _, rule := range rules {
		lines = append(lines, fmt.Sprint(rule.Kind, rule.Destination))
	}
	slices.Sort(lines)
	return lines
}

func fillSpool(t *testing.T, d *daemon.Daemon) (entries int) {
	api := connect(t, d)
	large := make([]byte, 2*mailqueue.ChunkSize+1)
	rand.Read(large)
	enqueue := func(queue string, mail mailqueue.Mail, body []byte) mailqueue.ID {
		id, err := api.Queue(queue).Enqueue(t.Context(), mail, bytes.NewReader(body))
		must(t, err)
		return id
	}
	enqueue("relay", mailqueue.Mail{Sender: "ann@example.org", Recipients: mailqueue.To("bob@a.example", "eve@b.example")}, []byte("Subject: two\r\n\r\nparts\r\n"))
	enqueue("jobs", mailqueue.Mail{Delay: time.Hour, TTL: 48 * time.Hour, Priority: 3, Group: "grüppe", Key: "k"}, large)
	enqueue("jobs", mailqueue.Mail{Attributes: map[string]string{"a": "b"}}, nil)
	cli(t, d, "hold", enqueue("jobs", mailqueue.Mail{Name: "held"}, []byte("held")).String())
	cli(t, d, "pause", "a.example")
	return 6
}

func TestExportAndImportMoveASpoolThereAndBack(t *testing.T) {
	t.Parallel()
	url := postgres.NewSpool(t) + patient
	from := daemon.Start(t, daemon.Options{})
	entries := fillSpool(t, from)
	want := contents(t, from)
	if len(want) != entries {
		t.Fatalf("the first spool has:\n%s", strings.Join(want, "\n"))
	}
	for _, to := range []*daemon.Daemon{daemon.Start(t, daemon.Options{Args: []string{"--store", url}}), daemon.Start(t, daemon.Options{})} {
		file := filepath.Join(t.TempDir(), "spool.export")
		cli(t, from, "export", file)
		cli(t, to, "import", file)
		cli(t, to, "import", file) // which adds nothing
		if got := contents(t, to); !slices.Equal(got, want) {
			t.Fatalf("with the arguments %v, the spool has:\n%s\nwant:\n%s", to.Args, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
		from = to
	}
}
