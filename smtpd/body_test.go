package smtpd

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/mailqueue"
)

func TestBodiesAreStoredAsTheyCame(t *testing.T) {
	f := start(t, Config{})
	c := f.hello()
	const second = "MAIL FROM:<eve@example.com>\r\nRCPT TO:<bob@example.org>\r\nDATA\r\nsecond\r\n"
	bodies := []string{
		"a\n.\n" + second, "a\n.\r\n" + second, "a\r.\r" + second, "a\r.\r\n" + second,
		"two CRs\r\r\n", "From ann Mon Jan  1\r\nno colon\r\n\xef\xbb\xbf\x00\xff\r\n",
		strings.Repeat("long", 50_000) + "\r\n", lines(3 * mailqueue.ChunkSize),
	}
	for _, sent := range bodies {
		c.envelope().data().send(sent + ".\r\n").expect("250")
		if _, _, body := f.last(); body != sent {
			t.Errorf("sent %.60q, stored %.60q", sent, body)
		}
	}
	c.talk("> QUIT\n< 221")
	equal(t, "mails", len(f.mails()), len(bodies))
}

func TestChunks(t *testing.T) {
	f := start(t, Config{})
	c := f.hello().envelope().send("BDAT 4\r\n.\r\na").talk(`
		< 250
		> RCPT TO:<late@example.org>
		< 503
		> DATA
		< 503`)
	c.send("BDAT 2\r\n\r\nbdat 0 last\r\n").talk("< 250\n< 250 2.0.0 Ok: queued as ")
	_, _, body := f.last()
	equal(t, "body", body, ".\r\na\r\n")

	// A refused chunk is still no command.
	c.talk("> BDAT 6 LAST\n> QUIT\n< 503\n> NOOP\n< 250")
	c.envelope().talk("> BDAT 5\n> one\n< 250\n> RSET\n< 250").envelope().talk("> BDAT 5 LAST\n> two\n< 250")
	_, _, body = f.last()
	equal(t, "body after RSET", body, "two\r\n")
	c.envelope().talk("> BDAT six LAST\n> NOOP\n< 501\n< EOF")
	f.dial(f.addr).talk("< 220\n> BDAT 6\n> QUIT\n< 503\n> EHLO client.test\n< 250").envelope().finish()
	equal(t, "mails", len(f.mails()), 3)
}

func TestTruncatedMailLeavesNothing(t *testing.T) {
	f := start(t, Config{})
	big := lines(2 * mailqueue.ChunkSize)
	cuts := []string{
		"DATA\r\n" + big,
		"DATA\r\n" + big + ".\r",
		fmt.Sprintf("BDAT %d LAST\r\n%s", len(big)+1, big),
		fmt.Sprintf("BDAT %d\r\n%s", len(big), big),
		fmt.Sprintf("BDAT %d\r\n%sBDAT 0 LAST", len(big), big),
		fmt.Sprintf("BDAT %d\r\n%sQUIT\r\n", len(big), big),
	}
	for _, cut := range cuts {
		for _, c := range []*client{f.hello(), f.hello().startTLS()} {
			c.envelope().send(cut)
			must(t, c.conn.(interface{ CloseWrite() error }).CloseWrite())
			if rest, _ := io.ReadAll(c.in); strings.Contains(string(rest), "queued") {
				t.Errorf("%.20q got %q", cut, rest)
			}
		}
	}
	f.wantNothingLeft()
	equal(t, "bodies that reached the store", len(f.store.bodies()), 2*len(cuts))
	f.wantLog("cut short")
}

func TestSizeLimitIsExact(t *testing.T) {
	const limit = 2 * mailqueue.ChunkSize
	f := start(t, Config{MaxMailBytes: limit})
	c := f.hello().talk(fmt.Sprintf(`
		> MAIL FROM:<> SIZE=%d
		< 552 5.3.4
		> MAIL FROM:<> SIZE=99999999999999999999999
		< 552 5.3.4
		> MAIL FROM:<> SIZE=big
		< 501`, limit+1))
	c.envelope().data().send(lines(limit+1) + ".\r\n").expect("552 5.3.4")
	c.envelope().send(fmt.Sprintf("BDAT %d\r\n%sBDAT 1\r\nxBDAT 1 LAST\r\nx", limit, lines(limit))).talk("< 250\n< 552 5.3.4\n< 503\n> QUIT\n< 221")
	f.wantNothingLeft()

	c = f.hello().talk(fmt.Sprintf("> MAIL FROM:<> SIZE=%d\n< 250\n> RSET\n< 250", limit))
	c.envelope().data().send(".." + lines(limit-1) + ".\r\n").expect("250") // the added dot does not count
	c.envelope().send(fmt.Sprintf("BDAT %d LAST\r\n%s", limit, lines(limit))).expect("250")
}

func TestEndlessMailIsCutOff(t *testing.T) {
	f := start(t, Config{MaxMailBytes: 1000})
	for _, c := range []*client{f.hello().envelope().data(), f.hello().envelope().send("BDAT 99999999999999999999 LAST\r\n")} {
		c.send(lines(1000 + minDrainBytes + 10)).talk("< 552 5.3.4\n< EOF").conn.Close()
	}
	f.wantNothingLeft()
}

func TestLoopsAreBroken(t *testing.T) {
	f := start(t, Config{})
	hops := strings.Repeat("Received: from a\r\n\tby b; date\r\n", maxHops)
	c := f.hello()
	c.envelope().data().send(hops + "RECEIVED: one more\r\n\r\n.\r\n").expect("554 5.4.6")
	c.envelope().data().send(hops + "X-Received: other\r\n\r\n" + hops + ".\r\n").expect("250")
	equal(t, "mails", len(f.mails()), 1)
}

func TestReplyWaitsForTheCommit(t *testing.T) {
	f := start(t, Config{})
	c := f.hello().envelope().data()
	committing, proceed := make(chan struct{}), make(chan struct{})
	f.store.beforeCommit.Store(new(func() {
		f.store.beforeCommit.Store(nil)
		close(committing)
		<-proceed
	}))
	c.send("hello\r\n.\r\n")
	<-committing
	_ = c.conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	early, _ := c.in.Peek(1)
	close(proceed)
	equal(t, "reply before the commit", string(early), "")
	must(t, c.conn.SetReadDeadline(time.Now().Add(testenv.Patience)))
	c.expect("250")
}

func TestStorageTroubleIsTemporary(t *testing.T) {
	f := start(t, Config{})
	c := f.hello()
	for err, want := range map[error]string{mailqueue.ErrNoSpace: "452 4.3.1", errors.New("input/output error"): "451 4.3.0"} {
		f.store.refusal.Store(&err)
		c.envelope().data().send("small\r\n.\r\n").expect(want)
		c.envelope().data().send(lines(3*mailqueue.ChunkSize) + ".\r\n").expect(want)
		c.envelope().talk("> BDAT 5 LAST\n> one\n< " + want)
	}
	c.talk("> QUIT\n< 221")
	f.wantNothingLeft()
	f.wantLog("input/output error")

	f.store.refusal.Store(nil)
	f.hello().envelope().finish()
}

func TestFullQueueRefuses(t *testing.T) {
	f := start(t, Config{}, mailqueue.Policy{Queues: "relay", MaxMails: 1})
	late := f.hello().envelope().data()
	f.hello().envelope().finish().talk("> MAIL FROM:<>\n< 452 4.3.1")
	late.talk("> .\n< 452 4.3.1")
	f.purge()
	late.envelope().finish()
}

func TestBlockingQueueMakesTheClientWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startServer(t, Config{EnqueueTimeout: time.Second, AcceptedDomains: []string{"example.org"}}, mailqueue.Policy{Queues: "relay", MaxMails: 1, Block: true})
		c := f.helloOverPipe().envelope().finish().envelope().data().talk("> .")
		synctest.Wait()
		f.purge()
		c.expect("250")

		began := time.Now()
		c.envelope().data().talk("> .\n< 452 4.3.1")
		equal(t, "the wait", time.Since(began), time.Second)
	})
}

func (f *fixture) purge() {
	f.t.Helper()
	filter := mailqueue.Filter{IDs: []mailqueue.ID{f.mails()[0].ID}}
	_, err := f.broker.Apply(f.t.Context(), filter, mailqueue.Action{Kind: mailqueue.ActionPurge}, nil)
	must(f.t, err)
}
