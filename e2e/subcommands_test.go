package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/daemon"
	"example.com/mailqueued/internal/testenv/postfix"
	"example.com/mailqueued/internal/testenv/testcert"
)

func TestCheckConfig(t *testing.T) {
	t.Parallel()
	program := testenv.Binary(t, "mailqueued")
	good := writeFile(t, "\uFEFF[[policy]]\r\nqueues = 'notify.*'\r\n")
	contains(t, mustRun(t, "", program, "check-config", good), "ok", "policies: 1")
	bad := writeFile(t, "[[policy]]\nqueues = 'notify.*'\nttl = 'soon'\n")
	for _, args := range [][]string{{"check-config", bad}, {"check-config", "--config", bad}, {"--config", bad, "check-config"}} {
		if r := run(t, "", program, args...); r.code != 1 || !strings.HasPrefix(r.stderr, "mailqueued: "+bad+":3: bad policy.ttl") {
			t.Errorf("%q gave %+v", args, r)
		}
	}
	contains(t, mustRun(t, "", program, "--version"), "mailqueued version ")
}

// One mail takes every setting of a submission server from the file to the wire.
func TestAUserSubmitsSignedMailThroughASmarthost(t *testing.T) {
	t.Parallel()
	program, cert := testenv.Binary(t, "mailqueued"), testcert.New(t)
	users, key := filepath.Join(t.TempDir(), "users"), filepath.Join(t.TempDir(), "key")
	mustRun(t, "open sesame\r\n", program, "user", "add", "ann", "--file", users)
	mustRun(t, "swordfish", program, "user", "add", "bob", "--file", users)
	mustRun(t, "", program, "user", "remove", "bob", "--file", users)
	if names := mustRun(t, "", program, "user", "list", "--file", users); names != "ann\n" {
		t.Errorf("the users are %q", names)
	}
	makeKey := []string{"dkim-key", "example.org", "--selector", "s1", "--algorithm", "ed25519", "--file", key}
	made := run(t, "", program, makeKey...)
	contains(t, made.stdout, "s1._domainkey.example.org", "k=ed25519")
	if again := run(t, "", program, makeKey...); again.code != 1 || mustRun(t, "", program, append(makeKey, "--show")...) != made.stdout {
		t.Errorf("a second run did not leave the key alone: %+v", again)
	}

	p := postfix.Start(t, postfix.Options{Users: map[string]string{"relay": "hunter2"}})
	_, keyTable, _ := strings.Cut(made.stderr, "config file:")
	submission := testenv.FreeAddr(t)
	d := daemon.Start(t, daemon.Options{Config: fmt.Sprintf(`
ingress = {cert_file = %q, key_file = %q, users_file = %q, trusted_networks = []}
listener = [{address = %q, tls = "implicit", require_auth = true}]
route = [{domains = ["*"], relay = %q, ca_file = %q, username = "relay", password_file = %q}]
%s`, cert.CertFile, cert.KeyFile, users, submission, p.Addr, p.Cert.CertFile, writeFile(t, "hunter2\n"),
		keyTable)})

	swaks(t, submission, "--tls-on-connect", "--auth", "PLAIN", "--auth-user", "ann", "--auth-password", "open sesame")
	contains(t, awaitMails(t, p, 1)[0], "Authenticated sender: relay", "DKIM-Signature:", "s=s1")
	awaitLog(t, d, "msg=accepted", "user=ann", "tls=")
	if log := d.Log(); strings.Contains(log, "hunter2") || strings.Contains(log, "sesame") {
		t.Error("a password is in the log")
	}
}
