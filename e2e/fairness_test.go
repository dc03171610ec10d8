package e2e

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"example.com/mailqueued/client"
	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/daemon"
	"example.com/mailqueued/internal/testenv/smtpsink"
	"example.com/mailqueued/mailqueue"
)

const fresh = "fresh@example.net"

func TestAReadyMailPassesDelayedOnes(t *testing.T) {
	t.Parallel()
	sink := smtpsink.Start(t, smtpsink.Options{})
	d := daemon.Start(t, daemon.Options{Args: []string{"--relay", sink.Addr}, Config: `log.level = "warn"`})
	api, delayed := connect(t, d), 0
	for round, backlog := range []int{200, 1000, 100_000} {
		fill(t, api, backlog-delayed, mailqueue.Mail{Sender: sender, Recipients: mailqueue.To("later@example.net"), Delay: time.Hour})
		delayed = backlog
		send(t, d, fresh)
		if mails := sink.Wait(t, round+1); len(mails) != round+1 || mails[round].To[0] != fresh {
			t.Fatalf("behind %d delayed mails, the next hop got %+v", backlog, mails[round])
		}
		awaitCounts(t, api, fmt.Sprint(backlog, " mails to stay scheduled"), func(c mailqueue.Counts) bool {
			return c.Scheduled == int64(backlog) && c.Size() == c.Scheduled
		})
	}
}

func TestFreshMailPassesASilentNextHop(t *testing.T) {
	t.Parallel()
	silent := smtpsink.Start(t, smtpsink.Options{Script: smtpsink.On(smtpsink.Greeting, smtpsink.Silence)})
	sink := smtpsink.Start(t, smtpsink.Options{})
	d := daemon.Start(t, daemon.Options{
		Args:   []string{"--relay", sink.Addr},
		Config: fmt.Sprintf("[[route]]\ndomains = ['silent.example']\nrelay = %q", silent.Addr),
	})
	const stuck = 2000
	api := connect(t, d)
	fill(t, api, stuck, mailqueue.Mail{Sender: sender, Recipients: mailqueue.To("bob@silent.example")})
	testenv.Eventually(t, "a connection to the silent hop", func() bool { return silent.Open() > 0 })

	send(t, d, fresh)
	sink.Wait(t, 1)
	awaitCounts(t, api, "the other mail to be still queued", func(c mailqueue.Counts) bool { return c.Size() == stuck })
	if n := silent.Count(smtpsink.Greeting); n > 20 {
		t.Errorf("the silent hop got %d connections", n)
	}
}

func TestFreshMailPassesARetryStormToItsOwnHop(t *testing.T) {
	t.Parallel()
	const storm = 1000
	var recovered atomic.Bool
	freshIsQueued := make(chan struct{})
	sink := smtpsink.Start(t, smtpsink.Options{Script: func(step smtpsink.Step) string {
		switch {
		case step.Verb == "RCPT" && !recovered.Load():
			return "450 4.2.0 Later"
		case step.Verb == "RCPT":
			select {
			case <-freshIsQueued:
			case <-t.Context().Done():
			}
		}
		return ""
	}})
	// With one session, mail arrives in the order in which it leaves the queue.
	d := daemon.Start(t, daemon.Options{Config: fmt.Sprintf(`route = [{domains = ["*"], relay = %q, retry = "1h", concurrency = 1}]`, sink.Addr)})
	api := connect(t, d)
	fill(t, api, storm, mailqueue.Mail{Sender: sender, Recipients: mailqueue.To("retried@example.net")})
	awaitCounts(t, api, "every mail to be deferred", func(c mailqueue.Counts) bool { return c.Scheduled == storm })

	recovered.Store(true)
	_, err := api.Apply(t.Context(), mailqueue.Filter{}, mailqueue.Action{Kind: mailqueue.ActionFlush}, client.ActionOptions{})
	check(t, err)
	awaitCounts(t, api, "the whole storm to be ready", func(c mailqueue.Counts) bool { return c.Scheduled == 0 })
	send(t, d, fresh)
	close(freshIsQueued)

	mails := sink.Wait(t, storm+1)
	if place := slices.IndexFunc(mails, func(m smtpsink.Mail) bool { return m.To[0] == fresh }); place < 0 || place > 10 {
		t.Errorf("the fresh mail arrived after %d of %d retries", place, storm)
	}
}
