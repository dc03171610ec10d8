package e2e

import (
	"fmt"
	"io"
	"net"
	"net/smtp"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/daemon"
	"example.com/mailqueued/internal/testenv/dnszone"
	"example.com/mailqueued/internal/testenv/smtpsink"
	"example.com/mailqueued/internal/testenv/testcert"
	"example.com/mailqueued/mailqueue"
)

// submit sends a mail in one write, after preamble and with params on its MAIL command.
func submit(t *testing.T, addr, preamble, params string, to ...string) {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	check(t, err)
	defer conn.Close()
	check(t, conn.SetDeadline(time.Now().Add(testenv.Patience)))
	_, err = fmt.Fprintf(conn, "%sEHLO client.test\r\nMAIL FROM:<%s> %s\r\nRCPT TO:<%s>\r\nDATA\r\nFrom: %[2]s\r\n\r\nHi.\r\n.\r\nQUIT\r\n",
		preamble, sender, params, strings.Join(to, ">\r\nRCPT TO:<"))
	check(t, err)
	replies, err := io.ReadAll(conn)
	check(t, err)
	contains(t, string(replies), "queued as")
}

func TestMailGoesByMXAndItsBouncesByLMTP(t *testing.T) {
	t.Parallel()
	exchanger := smtpsink.Start(t, smtpsink.Options{Extensions: []string{"DSN", "MT-PRIORITY"}})
	home := smtpsink.Start(t, smtpsink.Options{LMTP: true})
	dns := dnszone.Start(t, "x.test. MX 1 mx.x.test.\nmx.x.test. A 127.0.0.1\nnull.test. MX 0 .", nil)
	_, port, _ := net.SplitHostPort(exchanger.Addr)
	d := daemon.Start(t, daemon.Options{Args: []string{"--dns", dns.Addr}, Config: fmt.Sprintf(
		`route = [{domains = ["example.org"], relay = "lmtp://%s"}, {domains = ["*"], relay = "mx", mx_port = %s}]`, home.Addr, port)})

	submit(t, d.SMTP, "", "HOLDFOR=1 MT-PRIORITY=3 ENVID=e1", "bob@x.test", "bob@null.test")
	contains(t, exchanger.Wait(t, 1)[0].Commands[0], "MT-PRIORITY=3", "ENVID=e1")
	contains(t, home.Wait(t, 1)[0].Data, "bob@null.test", "Status: 5.1.10", "Original-Envelope-Id: e1", "Future-Release-Request: for;1\r\n")

	submit(t, d.SMTP, "", "HOLDUNTIL=2001-01-01T02:00:00+02:00", "bob@null.test")
	contains(t, home.Wait(t, 2)[1].Data, "Future-Release-Request: until;2001-01-01T00:00:00Z\r\n")
}

func TestOnlyMailFromTrustedClientsAndUsersIsSigned(t *testing.T) {
	t.Parallel()
	program, cert, sink := testenv.Binary(t, "mailqueued"), testcert.New(t), smtpsink.Start(t, smtpsink.Options{})
	users, key, proxied := filepath.Join(t.TempDir(), "users"), filepath.Join(t.TempDir(), "key"), testenv.FreeAddr(t)
	mustRun(t, "sesame", program, "user", "add", "ann", "--file", users)
	mustRun(t, "", program, "dkim-key", "example.org", "--algorithm", "ed25519", "--file", key)
	d := daemon.Start(t, daemon.Options{Args: []string{"--relay", sink.Addr}, Config: fmt.Sprintf(`
ingress = {cert_file = %q, key_file = %q, users_file = %q, accepted_domains = ["x.test"]}
listener = [{address = %q, proxies = ["127.0.0.1"]}]
dkim = [{domain = "example.org", selector = "mail", key_file = %q}]`, cert.CertFile, cert.KeyFile, users, proxied, key)})

	const stranger = "PROXY TCP4 192.0.2.7 192.0.2.25 1000 25\r\n"
	submit(t, d.SMTP, "", "", "trusted@x.test")
	submit(t, proxied, stranger, "", "stranger@x.test")
	submit(t, proxied, "PROXY UNKNOWN\r\n", "", "unknown@x.test")

	conn, err := net.Dial("tcp", proxied)
	check(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, stranger)
	check(t, err)
	user, err := smtp.NewClient(conn, "localhost")
	check(t, err)
	check(t, user.StartTLS(cert.Client()))
	check(t, user.Auth(smtp.PlainAuth("", "ann", "sesame", "localhost")))
	check(t, user.Mail(sender))
	check(t, user.Rcpt("user@elsewhere.test"))
	body, err := user.Data()
	check(t, err)
	_, err = io.WriteString(body, "From: "+sender+"\r\n\r\nHi.\r\n")
	check(t, err)
	check(t, body.Close())

	vouched := map[string]bool{"trusted@x.test": true, "user@elsewhere.test": true}
	for _, mail := range sink.Wait(t, 4) {
		if strings.HasPrefix(mail.Data, "DKIM-Signature:") != vouched[mail.To[0]] {
			t.Errorf("%s got:\n%s", mail.To[0], mail.Data)
		}
	}
}

func TestTheSizeLimitOverHTTPIsTheConfiguredOne(t *testing.T) {
	t.Parallel()
	queue := connect(t, daemon.Start(t, daemon.Options{Config: "limits.max_mail_bytes = 1000"})).Queue("q")
	mail := mailqueue.Mail{Sender: sender, Recipients: mailqueue.To("bob@x.test")}
	_, err := queue.Enqueue(t.Context(), mail, strings.NewReader(strings.Repeat("x", 1000)))
	check(t, err)
	for _, size := range []int{1001, 1 << 20} {
		_, err = queue.Enqueue(t.Context(), mail, strings.NewReader(strings.Repeat("x", size)))
		contains(t, fmt.Sprint(err), "too large", "1000 bytes")
	}
}
