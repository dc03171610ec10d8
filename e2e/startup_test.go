package e2e

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/daemon"
)

func TestAFailedStartIsOneLineThatNamesTheCause(t *testing.T) {
	t.Parallel()
	program := testenv.Binary(t, "mailqueued")
	running := start(t)
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer busy.Close()
	taken, file := busy.Addr().String(), writeFile(t, "relay = 'mx'\n\nlifetim = '5d'\n")

	for name, c := range map[string]struct {
		args []string
		code int
		want []string
	}{
		"unknown key":    {[]string{"--config", file}, 1, []string{file + ":3:", `"lifetim"`}},
		"no config file": {[]string{"--config", file + "x"}, 1, []string{file + "x", "no such file"}},
		"bad duration":   {[]string{"--lifetime", "soon"}, 1, []string{"--lifetime", `"soon"`}},
		"bad schedule":   {[]string{"--retry", "1m,5"}, 1, []string{"--retry"}},
		"bad relay":      {[]string{"--relay", "a\x1b[2J\nb"}, 1, []string{"--relay"}},
		"SMTP port":      {[]string{"--smtp", taken}, 1, []string{"SMTP", taken, "already in use"}},
		"HTTP port":      {[]string{"--http", taken}, 1, []string{"HTTP", taken, "already in use"}},
		"locked folder":  {[]string{"--data", running.Data}, 1, []string{running.Data, "locked by another"}},
		"file as folder": {[]string{"--data", file}, 1, []string{file, "is a file"}},
		"no database":    {[]string{"--store", "postgres://ann:hunter2@" + testenv.FreeAddr(t) + "/mail"}, 1, []string{"refused"}},
		"unknown flag":   {[]string{"--relya", "mx"}, 2, []string{"--relya", "--help"}},
		"stray argument": {[]string{"serve"}, 2, []string{`"serve"`}},
	} {
		t.Run(name, func(t *testing.T) {
			r := run(t, "", program, slices.Concat([]string{"--data", t.TempDir(), "--smtp", "127.0.0.1:0", "--http", "127.0.0.1:0"}, c.args)...)
			if r.code != c.code || r.stdout != "" || strings.Count(r.stderr, "\n") != 1 || strings.ContainsAny(r.stderr, "\x1b") || strings.Contains(r.stderr, "hunter2") {
				t.Errorf("got %+v", r)
			}
			contains(t, r.stderr, c.want...)
		})
	}
	send(t, running, "bob@example.net")
}

func TestTheHintAtStartSendsAFirstMail(t *testing.T) {
	t.Parallel()
	inbox := filepath.Join(t.TempDir(), "inbox")
	d := daemon.Start(t, daemon.Options{
		Data: filepath.Join(t.TempDir(), "ann's data"),
		Env:  []string{"MAILQUEUED_RELAY=maildir:" + inbox},
	})
	hint, err := strconv.Unquote(strings.TrimPrefix(regexp.MustCompile(`run="(\\.|[^"])*"`).FindString(d.Log()), "run="))
	check(t, err)
	programs := filepath.Dir(testenv.Binary(t, "mailqueue"))
	mustRun(t, "", "env", "PATH="+programs+":"+os.Getenv("PATH"), "sh", "-c", hint)

	testenv.Eventually(t, "the mail", func() bool { return len(testenv.Maildir(inbox)) == 1 })
	contains(t, testenv.Maildir(inbox)[0], "Subject: Hello")
	if n := countLines(d.Log(), "level=WARN"); n > 0 {
		t.Errorf("an ordinary start drew %d warnings", n)
	}
}

func TestTheDataFolderIsPrivateAndKeepsItsToken(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	check(t, os.Chmod(data, 0o755))
	d := daemon.Start(t, daemon.Options{Data: data})
	for path, want := range map[string]os.FileMode{data: 0o700, data + "/spool": 0o700, data + "/token": 0o600} {
		info, err := os.Stat(path)
		check(t, err)
		if info.Mode().Perm() != want {
			t.Errorf("%s has mode %#o", path, info.Mode().Perm())
		}
	}
	token := d.Token
	check(t, d.Restart())
	if d.Token != token || strings.Contains(d.Log(), token) {
		t.Error("the token changed, or is in the log")
	}
}

func TestTheLogCanBeJSON(t *testing.T) {
	t.Parallel()
	d := daemon.Start(t, daemon.Options{Config: `log.format = "json"`})
	send(t, d, "bob@example.net")
	check(t, d.Stop())
	var messages []string
	for line := range strings.Lines(d.Log()) {
		var record struct{ Msg string }
		check(t, json.Unmarshal([]byte(line), &record))
		messages = append(messages, record.Msg)
	}
	contains(t, strings.Join(messages, "\n"), "started", "mail will wait", "accepted", "stopped")
}
