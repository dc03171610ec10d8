package postfix_test

import (
	"net/smtp"
	"strings"
	"testing"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/postfix"
)

func TestOneInstanceRelaysToAnotherWithTLSAndAuth(t *testing.T) {
	last := postfix.Start(t, postfix.Options{Users: map[string]string{"ann": "open sesame"}})
	first := postfix.Start(t, postfix.Options{
		Relay: last.Addr, RelayUser: "ann", RelayPassword: "open sesame",
		Settings: map[string]string{"defer_transports": "smtp"},
	})
	send := func(addr string) error {
		return smtp.SendMail(addr, nil, "ann@example.org", []string{"bob@example.net"}, []byte("Subject: hello\r\n\r\nHi.\r\n"))
	}
	if err := send(first.Addr); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "the mail to be deferred", func() bool {
		queue, err := first.Run("postqueue", "-j")
		if err != nil {
			t.Fatal(err)
		}
		return strings.Contains(queue, `"deferred"`)
	})

	if err := first.Set(map[string]string{"defer_transports": ""}); err != nil {
		t.Fatal(err)
	}
	if _, err := first.Run("postqueue", "-f"); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "the mail to arrive", func() bool { return len(last.Mails()) == 1 })
	if mail := last.Mails()[0]; !strings.Contains(mail, "SMTPSA id") || !strings.HasSuffix(mail, "\nHi.\n") {
		t.Errorf("the mail did not come whole, with TLS and AUTH:\n%s", mail)
	}
}
