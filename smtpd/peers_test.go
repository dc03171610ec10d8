package smtpd

import (
	"net/smtp"
	"os/exec"
	"strings"
	"testing"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/postfix"
)

func TestSwaks(t *testing.T) {
	swaks := testenv.Need(t, "swaks", "swaks")
	if exec.Command("perl", "-MNet::SSLeay", "-e", "1").Run() != nil {
		testenv.Missing(t, "swaks needs TLS support: apt-get install libnet-ssleay-perl")
	}
	f := start(t, Config{TrustedNetworks: trustNobody, Authenticate: onlyAnn})
	implicit := f.listen(Service{TLS: f.cert.Server(), ImplicitTLS: true})
	proxied := f.listen(Service{TLS: f.cert.Server(), Proxies: loopback})
	const proxy = " --proxy-source 192.0.2.7 --proxy-source-port 1000 --proxy-dest 192.0.2.25 --proxy-dest-port 25"
	for i, test := range []struct{ addr, args, client string }{
		{f.addr, "--tls --auth PLAIN --pipeline", "127.0.0.1"},
		{implicit, "--tls-on-connect --auth LOGIN", "127.0.0.1"},
		{proxied, "--tls --auth LOGIN --proxy-version 1 --proxy-family TCP4" + proxy, "192.0.2.7"},
		{proxied, "--tls --auth PLAIN --proxy-version 2 --proxy-family AF_INET" + proxy, "192.0.2.7"},
	} {
		args := "--server " + test.addr + " --helo client.test --from ann@example.com --to bob@example.org" +
			" --auth-user ann --auth-password sesame --body .dotted " + test.args
		if output, err := exec.Command(swaks, strings.Fields(args)...).CombinedOutput(); err != nil {
			t.Fatalf("swaks %s: %v\n%s", args, err, output)
		}
		queued, _, body := f.last()
		equal(t, "mails", len(f.mails()), i+1)
		equal(t, "origin", queued.Origin.User+" "+queued.Origin.Client, "ann "+test.client)
		equal(t, body, strings.Contains(body, "\r\n\r\n.dotted\r\n"), true)
	}
}

func TestPostfixAsClient(t *testing.T) {
	f := start(t, Config{TrustedNetworks: trustNobody, Authenticate: onlyAnn})
	p := postfix.Start(t, postfix.Options{Relay: f.addr, RelayUser: "ann", RelayPassword: "sesame"})
	text := "\r\n\r\n.dotted\r\nGrüße\r\n" + lines(100_000)
	must(t, smtp.SendMail(p.Addr, nil, "ann@example.com", []string{`"bob b"@example.org`}, []byte("Subject: hello"+text)))
	testenv.Eventually(t, "Postfix to pass the mail on", func() bool { return len(f.mails()) == 1 })

	queued, received, body := f.last()
	equal(t, "recipient", queued.Recipients[0].Address, `"bob b"@example.org`)
	equal(t, "origin", queued.Origin.User+" "+queued.Origin.Helo, "ann "+postfix.Hostname)
	equal(t, received, strings.Contains(received, "SMTPSA id"), true)
	equal(t, "the text is intact", strings.HasSuffix(body, text), true)
	testenv.Eventually(t, "Postfix to log the queue ID", func() bool { return strings.Contains(p.Log(), "queued as "+queued.ID.String()) })
}
