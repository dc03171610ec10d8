package smtpd

import (
	"fmt"
	"net"
	"net/mail"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/mailqueued/mailqueue"
)

func TestMailIsQueuedBelowOneReceivedHeader(t *testing.T) {
	f := start(t, Config{})
	c := f.dial(f.addr).talk(`
		< 220 relay.test ESMTP
		> EHLO client.test
		< 250
		> MAIL FROM:<ann@example.com> BODY=8BITMIME SIZE=30
		< 250 2.1.0
		> RCPT TO:<bob@example.org>
		< 250 2.1.5
		> DATA
		< 354
		> Subject: hello
		>
		> ..leading dot
		> .`)
	reply := c.expect("250")
	c.talk("> QUIT\n< 221\n< EOF")

	queued, received, body := f.last()
	equal(t, "reply", reply, fmt.Sprintf("250 2.0.0 Ok: queued as %v\r\n", queued.ID))
	equal(t, "queue", queued.Queue, "relay")
	equal(t, "sender", queued.Sender, "ann@example.com")
	equal(t, "recipients", fmt.Sprint(queued.Addresses()), "[bob@example.org]")
	equal(t, "origin", queued.Origin, mailqueue.Origin{Client: "127.0.0.1", Helo: "client.test"})
	equal(t, "body type", queued.Params.Body, "8BITMIME")
	equal(t, "body", body, "Subject: hello\r\n\r\n.leading dot\r\n")
	trace, date, _ := strings.Cut(received, ";")
	equal(t, "trace", trace, fmt.Sprintf("Received: from client.test ([127.0.0.1])\r\n"+
		"\tby relay.test (mailqueued) with ESMTP id %v\r\n\tfor <bob@example.org>", queued.ID))
	_, err := mail.ParseDate(strings.TrimSpace(date))
	must(t, err)
	equal(t, "log", f.log.String(), "")
}

func TestReceivedHeaderGivesNothingAway(t *testing.T) {
	f := start(t, Config{})
	f.dial(f.addr).talk("< 220\n> HELO a(b);\xff\n< 250 relay.test").envelope().talk("> RCPT TO:<blind@example.org>\n< 250").finish()
	queued, received, _ := f.last()
	trace, _, _ := strings.Cut(received, ";")
	equal(t, "trace", trace, fmt.Sprintf("Received: from a?b??? ([127.0.0.1])\r\n\tby relay.test (mailqueued) with SMTP id %v", queued.ID))
}

func TestOnlyWhatIsHonouredIsAdvertised(t *testing.T) {
	f := start(t, Config{TrustedNetworks: trustNobody, MaxMailBytes: 1000, MaxRecipients: 7})
	c := f.hello().send("EHLO client.test\r\n")
	equal(t, "extensions", c.expect("250"), "250-relay.test\r\n250-PIPELINING\r\n250-8BITMIME\r\n250-SMTPUTF8\r\n250-CHUNKING\r\n"+
		"250-DSN\r\n250-SIZE 1000\r\n250-LIMITS RCPTMAX=7\r\n250-STARTTLS\r\n250 ENHANCEDSTATUSCODES\r\n")
	c.talk(`
		> MAIL FROM:<> REQUIRETLS
		< 555 5.5.4
		> MAIL FROM:<> BY=60;R
		< 555 5.5.4
		> MAIL FROM:<> BODY=BINARYMIME
		< 504
		> MAIL FROM:<> AUTH=<ann@example.com>
		< 250
		> RCPT TO:<postmaster> RRVS=2020-01-01T00:00:00Z
		< 555 5.5.4`)
}

func TestCommandsOutOfOrder(t *testing.T) {
	f := start(t, Config{})
	f.dial(f.addr).talk(`
		< 220
		> MAIL FROM:<ann@example.com>
		< 503 5.5.1
		> RSET
		< 250
		> EHLO
		< 501
		> ehlo client.test
		< 250
		> RCPT TO:<bob@example.org>
		< 503 5.5.1
		> DATA
		< 503 5.5.1
		> MAIL FROM:<ann@example.com>
		< 250
		> DATA
		< 503 5.5.1
		> RCPT TO:<first@example.org>
		< 250
		> MAIL FROM:<second@example.com>
		< 503 5.5.1
		> RSET
		< 250
		> DATA
		< 503
		> MAIL FROM:<ann@example.com>
		> RCPT TO:<second@example.org>
		> EHLO client.test
		> DATA
		< 250
		< 250
		< 250
		< 503
		> mail from:<cat@example.com>
		> rcpt to:<third@example.org>
		> DATA now
		< 250
		< 250
		< 501`).send("DATA \r\n").talk("< 354\n> .\n< 250")
	queued, _, body := f.last()
	equal(t, "mail", fmt.Sprint(queued.Sender, queued.Addresses(), body), "cat@example.com[third@example.org]")
}

func TestMinorCommands(t *testing.T) {
	start(t, Config{}).hello().talk(`
		> NOOP with words
		< 250
		> VRFY bob
		< 252
		> VRFY
		< 501
		> EXPN staff
		< 502
		> HELP
		< 214
		> AUTH PLAIN
		< 502
		> STARTTLSX
		< 500
		>
		< 500
		> XCLIENT ADDR=192.0.2.1
		< 500
		> LHLO client.test
		< 500
		> XYZ
		< 500`).send("NOOP a\x00b\r\nNOOP a\rb\r\nNOOP\n").talk("< 500\n< 500\n< 250")
}

func TestAddressesReachTheQueueAsSent(t *testing.T) {
	f := start(t, Config{})
	c := f.hello()
	for path, want := range map[string]string{
		`<"ann b>c"@Example.COM>`:    `"ann b>c"@Example.COM`,
		`<root>`:                     "root@relay.test",
		`<@a.test,@b.test:x@c.test>`: "x@c.test",
		`<ann@[192.0.2.1]>`:          "ann@[192.0.2.1]",
		`<jörg@bücher.example>`:      "jörg@bücher.example",
	} {
		c.talk("> MAIL FROM:" + path + "\n< 250\n> RCPT TO:" + path + "\n< 250").finish()
		queued, _, _ := f.last()
		equal(t, "sender", queued.Sender, want)
		equal(t, "recipient", queued.Recipients[0].Address, want)
		equal(t, "SMTPUTF8 for "+path, queued.Params.UTF8, strings.Contains(path, "ö"))
	}
	c.talk(`
		> MAIL FROM:<a..b@x..y@z>
		< 501 5.1.7
		> MAIL ann@example.com
		< 501
		> MAIL FROM: < > SMTPUTF8
		< 250
		> RCPT TO:<a..b@x..y@z>
		< 501 5.1.3
		> RCPT TO:<>
		< 501 5.1.3
		> RCPT TO:<bob@example.org>
		< 250`).finish()
	queued, received, _ := f.last()
	equal(t, "null sender", queued.Sender, "")
	equal(t, "UTF8SMTP in "+received, strings.Contains(received, "with UTF8SMTP id"), true)
}

func TestStrangersReachOnlyAcceptedDomains(t *testing.T) {
	f := start(t, Config{
		TrustedNetworks: trustNobody,
		AcceptedDomains: []string{"Example.org", "*.example.net", "bücher.example"},
		Postmaster:      "ops@example.com",
	})
	c := f.hello().talk("> MAIL FROM:<ann@example.org>\n< 250")
	for _, address := range []string{
		"bob@example.com", "bob@sub.example.org", "bob@example.net", "bob@notexample.org", "bob@example.org.example.com",
		"bob%example.com@example.org", "example.com!bob@example.org", `"bob@example.com"@example.org`,
		"@example.org:bob@example.com", "bob@[127.0.0.1]", "root", "postmaster@example.com", "ops@example.com",
	} {
		c.talk("> RCPT TO:<" + address + ">\n< 550 5.7.1")
	}
	for _, address := range []string{"bob@EXAMPLE.org.", "bob@a.b.example.net", "bob@xn--bcher-kva.example", "Postmaster", "postmaster@Relay.test"} {
		c.talk("> RCPT TO:<" + address + ">\n< 250")
	}
	c.finish()
	queued, _, _ := f.last()
	equal(t, "recipients", fmt.Sprint(queued.Addresses()),
		"[bob@EXAMPLE.org bob@a.b.example.net bob@xn--bcher-kva.example ops@example.com ops@example.com]")
	f.wantLog(`to=bob@example.com reply="550 5.7.1 Relay access denied"`)
	equal(t, "refusals", f.server.Stats().Refusals, 13)
}

func TestScheduling(t *testing.T) {
	f := start(t, Config{MaxHold: 48 * time.Hour})
	c := f.hello()
	extensions := c.send("EHLO client.test\r\n").expect("250")
	equal(t, extensions, strings.Contains(extensions, "250-MT-PRIORITY\r\n250-FUTURERELEASE 172800 20"), true)
	submit := func(params string) *mailqueue.Envelope {
		c.talk("> MAIL FROM:<> " + params + "\n> RCPT TO:<bob@example.org>\n< 250\n< 250").finish()
		queued, _, _ := f.last()
		return queued
	}

	before := time.Now()
	queued := submit("holdfor=3600 MT-PRIORITY=-3")
	equal(t, "state", queued.State, mailqueue.Scheduled)
	equal(t, "priority", queued.Priority, -3)
	if wait := queued.Due.Sub(before); wait < time.Hour-time.Millisecond || wait > 2*time.Hour {
		t.Errorf("HOLDFOR=3600 holds the mail for %v", wait)
	}
	tomorrow := time.Now().Add(24 * time.Hour).Truncate(time.Second).In(time.FixedZone("", 2*3600))
	equal(t, "due", submit("HOLDUNTIL="+tomorrow.Format(time.RFC3339)).Due.UTC(), tomorrow.UTC())
	equal(t, "state of a mail held until the past", submit("HOLDUNTIL=2001-01-01T00:00:00Z").State, mailqueue.Ready)
	equal(t, "state of the next mail", submit("").State, mailqueue.Ready)

	for _, params := range []string{
		"HOLDFOR=172801", "HOLDFOR=-1", "HOLDFOR", "HOLDFOR=99999999999999999999", "HOLDUNTIL=9999-01-01T00:00:00Z",
		"HOLDUNTIL=tomorrow", "HOLDFOR=1 HOLDUNTIL=2001-01-01T00:00:00Z", "HOLDFOR=1 HOLDFOR=2", "MT-PRIORITY=10",
	} {
		c.talk("> MAIL FROM:<> " + params + "\n< 501 5.5.4")
	}
}

func TestStrangersCannotSchedule(t *testing.T) {
	f := start(t, Config{TrustedNetworks: trustNobody})
	f.hello().talk(`
		> MAIL FROM:<> HOLDFOR=60
		< 550 5.7.1
		> MAIL FROM:<> MT-PRIORITY=9
		< 250 2.3.6 0
		> RCPT TO:<postmaster>
		< 250`).finish()
	queued, _, _ := f.last()
	equal(t, "priority", queued.Priority, 0)
	equal(t, "state", queued.State, mailqueue.Ready)
}

func TestDSNParametersAreKept(t *testing.T) {
	f := start(t, Config{})
	f.hello().talk(`
		> MAIL FROM:<ann@example.com> ENVID=a+0D+0Ab
		< 501
		> MAIL FROM:<ann@example.com> ENVID=` + strings.Repeat("x", 101) + `
		< 501
		> MAIL FROM:<ann@example.com> RET=hdrs ENVID=order+2B42
		< 250
		> RCPT TO:<bob@example.org> NOTIFY=NEVER,SUCCESS
		< 501
		> RCPT TO:<bob@example.org> ORCPT=utf-8;a\x{01}b@example.org
		< 501
		> RCPT TO:<bob@example.org> NOTIFY=success,FAILURE ORCPT=rfc822;bob+2Btag@example.org
		< 250
		> RCPT TO:<cat@example.org> ORCPT=x400;anything
		< 250`).finish()
	queued, _, _ := f.last()
	equal(t, "params", queued.Params, mailqueue.Params{Return: "HDRS", EnvelopeID: "order+42"})
	equal(t, "first", queued.Recipients[0], mailqueue.Recipient{Address: "bob@example.org", Notify: "SUCCESS,FAILURE", Original: "rfc822;bob+tag@example.org"})
	equal(t, "second", queued.Recipients[1], mailqueue.Recipient{Address: "cat@example.org"})
}

func TestEachListenerFeedsItsQueue(t *testing.T) {
	f := start(t, Config{})
	f.dial(f.listen(Service{Queue: "notify.web"})).talk("< 220\n> EHLO client.test\n< 250\n> STARTTLS\n< 502").envelope().finish()
	f.hello().envelope().finish()
	mails := f.mails()
	equal(t, "queues", mails[0].Queue+" "+mails[1].Queue, "notify.web relay")
}

func TestPipelinedRepliesShareAWrite(t *testing.T) {
	f := start(t, Config{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	counter := &writeCounter{Listener: listener}
	f.dial(f.serve(counter, Service{})).talk(`
		< 220
		> EHLO client.test
		< 250
		> MAIL FROM:<ann@example.com>
		> RCPT TO:<bob@example.org>
		> RCPT TO:<cat@example.org>
		> DATA
		< 250
		< 250
		< 250
		< 354
		> hello
		> .
		> QUIT
		< 250
		< 221
		< EOF`)
	equal(t, "writes", counter.writes.Load(), 4)
}

type writeCounter struct {
	net.Listener
	writes atomic.Int32
}

func (l *writeCounter) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return countedConn{conn, l}, err
}

type countedConn struct {
	net.Conn
	counter *writeCounter
}

func (c countedConn) Write(p []byte) (int, error) {
	c.counter.writes.Add(1)
	return c.Conn.Write(p)
}

func TestHTTPRequestCannotCarryMail(t *testing.T) {
	f := start(t, Config{})
	f.dial(f.addr).talk(`
		< 220
		> POST / HTTP/1.1
		> EHLO client.test
		< 521
		< EOF`)
	f.dial(f.addr).talk("< 220\n> PATCH / HTTP/1.1\n> Host: localhost\n> EHLO client.test\n< 500\n< 521\n< EOF")
}
