package mailqueue_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/mailqueued/mailqueue"
)

func TestReceiveEndsWithMailContextOrClose(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		c := b.consumer(options{})
		ctx, cancel := context.WithTimeout(b.ctx, time.Second)
		defer cancel()
		_, err := c.Receive(ctx)
		b.is(err, context.DeadlineExceeded)

		received := later(func() string { return b.text(must(c.Receive(b.ctx))) })
		b.add(mail{}, "hello")
		b.equal(<-received, "hello")

		closed := later(func() error { _, err := c.Receive(b.ctx); return err })
		b.ok(c.Close())
		b.is(<-closed, mailqueue.ErrClosed)
		b.equal(b.take(b.consumer(options{}), "hello").Attempts, 1)
	})
}

func TestReceiveBatchTakesWhatCanGo(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		b.add(mail{}, "1 2 3 4 5")
		c := b.consumer(options{})
		b.equal(len(must(c.ReceiveBatch(b.ctx, 3))), 3)
		b.equal(len(must(c.ReceiveBatch(b.ctx, 3))), 2)
	})
}

func TestCreditBoundsThePrefetch(t *testing.T) {
	for _, test := range []struct {
		options options
		leased  int64
	}{
		{options{}, 0},
		{options{Window: 1}, 1},
		{options{Window: 3000}, 3},
		{options{Window: -1}, 10},
		{options{Window: -1, MaxUnsettled: 4}, 4},
	} {
		run(t, mailqueue.Config{}, func(b *bench) {
			body := strings.Repeat("x", 1000)
			b.addMany(10, mail{}, body)
			c := b.consumer(test.options)
			b.expect("q", counts{Ready: 10 - test.leased, Leased: test.leased})
			b.ok(b.take(c, body).Ack(b.ctx))
			refilled := min(test.leased, 9)
			b.expect("q", counts{Ready: 9 - refilled, Leased: refilled})
		})
	}
}

func TestAWindowGivesBackMailThatIsLargerThanGuessed(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		b.addMany(5, mail{}, strings.Repeat("x", 10_000))
		b.addMany(200, mail{Delay: time.Hour}, "")
		b.consumer(options{Window: 15_000})
		b.expect("q", counts{Ready: 3, Leased: 2, Scheduled: 200})
	})
}

func TestAFailedHandOverRefundsItsCredit(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		id := b.add(mail{}, "1")
		b.add(mail{}, "2")
		c := b.consumer(options{MaxUnsettled: 1})
		l := b.take(c, "1")
		b.nothingFor(c)
		b.ok(l.Return(b.ctx))
		b.equal(b.take(c, "1").Attempts, 0)
		b.equal(len(b.story(id)), 0)
	})
}

func TestRateSpacesReceives(t *testing.T) {
	for _, window := range []int64{0, -1} {
		run(t, mailqueue.Config{}, func(b *bench) {
			b.addMany(6, mail{}, "x")
			c, start := b.consumer(options{Rate: 10, Window: window}), time.Now()
			var receivers sync.WaitGroup
			for range 6 {
				receivers.Go(func() { must(c.Receive(b.ctx)) })
			}
			receivers.Wait()
			b.equal(time.Since(start), 500*time.Millisecond)
		})
	}
}

func TestPrefetchedMailComesOutByPriorityUnlessItHasGone(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		c := b.consumer(options{Window: -1})
		b.add(mail{}, "plain1 plain2")
		b.add(mail{TTL: time.Second}, "expired")
		removed := b.add(mail{}, "removed")
		b.add(mail{Priority: 5}, "urgent")
		b.expect("q", counts{Leased: 5})
		b.do(mailqueue.ActionDelete, filter{IDs: []mailqueue.ID{removed}})
		b.pass(time.Second)
		b.drain(c, "urgent plain1 plain2")
		b.equal(b.list(filter{Queue: mailqueue.DeadQueue}), "expired")
		b.equal(b.list(filter{Queue: mailqueue.TrashQueue}), "removed")
	})
}

func TestCloseWaitsForHandlersAndReturnsThePrefetch(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		b.add(mail{}, "1 2 3 4 5")
		c, finish := b.consumer(options{Window: -1}), make(chan struct{})
		running := make(chan string, 5)
		handled := later(func() error {
			return c.Handle(b.ctx, 2, func(_ context.Context, l *mailqueue.Lease) error {
				running <- b.text(l)
				<-finish
				return nil
			})
		})
		b.equal(len(running), 2)
		closed := later(c.Close)
		b.equal(len(closed), 0)
		close(finish)
		b.ok(errors.Join(<-closed, <-handled))

		next := b.consumer(options{})
		for _, body := range []string{"3", "4", "5"} {
			b.equal(b.take(next, body).Attempts, 0)
		}
		b.nothingFor(next)
	})
}

func TestAFailingHandlerMeetsTheAttemptCap(t *testing.T) {
	run(t, withPolicy(mailqueue.Policy{MaxAttempts: 3}), func(b *bench) {
		id := b.add(mail{}, "poison")
		c := b.consumer(options{})
		later(func() error {
			return c.Handle(b.ctx, 1, func(context.Context, *mailqueue.Lease) error { return errors.New("it broke") })
		})
		e := b.get(id)
		b.equal([]any{e.Queue, e.Reason, e.LastAttempt.Error}, []any{"dead", "gave up after 3 attempts", "it broke"})
	})
}

func TestHandlersTakeAnOrderedGroupOneAtATime(t *testing.T) {
	run(t, withPolicy(mailqueue.Policy{Ordered: true}), func(b *bench) {
		b.add(mail{Group: "a"}, "1 2 3")
		b.add(mail{Group: "b"}, "1 2 3")
		c, started := b.consumer(options{Window: -1}), make(chan string, 6)
		later(func() error {
			return c.Handle(b.ctx, 4, func(_ context.Context, l *mailqueue.Lease) error {
				started <- b.text(l)
				time.Sleep(time.Second)
				return nil
			})
		})
		for _, body := range []string{"1", "2", "3"} {
			b.equal([]any{len(started), <-started, <-started}, []any{2, body, body})
			b.pass(time.Second)
		}
	})
}

func TestConsumersShareAQueueInTurn(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		first, second := b.consumer(options{Window: -1}), b.consumer(options{Window: -1})
		b.add(mail{}, "1 2 3 4")
		b.equal(b.list(filter{}), "1 2 3 4") // browsing takes nothing
		b.drain(second, "2 4")
		b.drain(first, "1 3")
	})
}

func TestABusyQueueStarvesNoOther(t *testing.T) {
	b, stuck := &bench{}, make(chan struct{})
	b.wrap = func(s mailqueue.Store) mailqueue.Store {
		stuck = make(chan struct{})
		return faultyStore{Store: s, claim: func(queue string) error {
			if queue == "busy" {
				<-stuck
			}
			return nil
		}}
	}
	runBench(t, b, func(b *bench) {
		defer close(stuck)
		must(b.Queue("busy").Enqueue(b.ctx, mail{}, nil))
		must(b.Queue("busy").Consumer(options{Window: -1}))
		b.add(mail{}, "other")
		b.drain(b.consumer(options{}), "other")
	})
}

func TestConsumersChooseGroups(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		b.addMany(2000, mail{Group: "unwanted", Priority: 9}, "no")
		b.add(mail{Group: "a"}, "a1 a2")
		b.add(mail{Group: "b"}, "b1")
		b.add(mail{}, "plain")
		b.drain(b.consumer(options{Only: []string{"a", "absent"}}), "a1 a2")
		b.drain(b.consumer(options{Skip: []string{"unwanted"}}), "b1 plain")
	})
}
