package mailqueue_test

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/mailqueue"
)

// This one runs in real time: a fake clock stands still between two readings.
func TestAPacedConsumerNeverMissesItsTurn(t *testing.T) {
	const mails = 500
	b := &bench{T: t, ctx: t.Context(), dir: t.TempDir()}
	b.open()
	defer func() { b.ok(b.Close()) }()
	b.addMany(mails, mail{}, "a")
	// At these rates, a wait is about as long as the code that looks at it takes.
	for rate := 300_000.0; rate < 5_000_000; rate *= 1.2 {
		c := b.consumer(options{Window: -1, Rate: rate})
		testenv.Eventually(t, "the prefetch", func() bool { return must(b.q.Counts(b.ctx)).Ready == 0 })
		ctx, cancel := context.WithTimeout(b.ctx, testenv.Patience)
		for range mails {
			_, err := c.Receive(ctx)
			b.ok(err)
		}
		cancel()
		b.ok(c.Close())
	}
}

func TestCloseEndsAHandlersWaitForRoom(t *testing.T) {
	run(t, withPolicy(mailqueue.Policy{MaxMails: 1, Block: true}), func(b *bench) {
		b.add(mail{}, "a")
		ctx, cancel := context.WithTimeout(b.ctx, time.Minute)
		defer cancel()
		c := b.consumer(options{})
		var blocked error
		handled := later(func() error {
			return c.Handle(ctx, 1, func(ctx context.Context, _ *mailqueue.Lease) error {
				_, blocked = b.q.Enqueue(ctx, mail{}, nil)
				return blocked
			})
		})
		b.restart()
		b.ok(<-handled)
		b.is(blocked, mailqueue.ErrClosed)
		b.expect("q", counts{Ready: 1})
	})
}

func TestAHandlerWhoseSettlementFailedAcksNothing(t *testing.T) {
	run(t, withPolicy(mailqueue.Policy{MaxAttempts: 1}), func(b *bench) {
		b.add(mail{}, "a")
		c := b.consumer(options{})
		var refused error
		handled := later(func() error {
			return c.Handle(b.ctx, 1, func(ctx context.Context, l *mailqueue.Lease) error {
				refused = l.Settle(ctx, mailqueue.Settlement{Result: mailqueue.Bounced, New: []mailqueue.Submission{{Queue: "a/b"}}})
				return nil
			})
		})
		b.ok(errors.Join(c.Close(), <-handled))
		b.invalid(refused, "queue")
		b.expect(mailqueue.DeadQueue, counts{Ready: 1})
	})
}

func TestAPendingBounceThatFailsHoldsUpNoOtherMail(t *testing.T) {
	broken := func(context.Context, *mailqueue.Envelope, io.Reader, string) (*mailqueue.Submission, error) {
		return nil, errors.New("no template")
	}
	run(t, mailqueue.Config{Bouncer: broken}, func(b *bench) {
		id := b.add(mail{Sender: "ann@example.org"}, "a")
		c := b.consumer(options{LeaseTime: time.Second})
		b.take(c, "a")
		b.equal(b.do(mailqueue.ActionBounce, filter{}).Pending, int64(1))
		b.pass(2 * time.Second)
		b.add(mail{}, "b")
		b.drain(c, "b")
		b.equal(b.get(id).Queue, mailqueue.DeadQueue)
	})
}

func TestAPauseTakesBackPrefetchedMail(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		b.add(mail{Group: "paused"}, "a b")
		b.add(mail{Group: "open"}, "c")
		c := b.consumer(options{Window: -1})
		b.expect("q", counts{Leased: 3})
		pause := mailqueue.Rule{Kind: mailqueue.RulePause, Destination: "paused"}
		b.ok(b.SetRule(b.ctx, pause))
		b.drain(c, "c")
		b.ok(b.RemoveRule(b.ctx, pause))
		b.equal(b.take(c, "a").Attempts, 0)
	})
}

// A lateStore has leased the mail of a claim some time before it answers.
type lateStore struct {
	mailqueue.Store
	answer chan struct{}
}

func (s lateStore) Claim(ctx context.Context, queue string, wants []mailqueue.Want) ([]mailqueue.Claimed, error) {
	defer func() { <-s.answer }()
	return s.Store.Claim(ctx, queue, wants)
}

func TestAnActionReachesMailOnItsWayIntoThePrefetch(t *testing.T) {
	for name, duringWrite := range map[string]bool{"during the write": true, "after the write": false} {
		t.Run(name, func(t *testing.T) {
			var answer chan struct{}
			beforeWrite := func() {}
			b := &bench{wrap: func(s mailqueue.Store) mailqueue.Store {
				answer = make(chan struct{})
				return faultyStore{Store: lateStore{s, answer}, commit: func() error { beforeWrite(); return nil }}
			}}
			runBench(t, b, func(b *bench) {
				b.add(mail{}, "spam")
				c := b.consumer(options{Window: -1})
				b.expect("q", counts{Leased: 1})
				var answered atomic.Bool
				endClaim := func() {
					if !answered.Swap(true) {
						close(answer)
						b.pass(0)
					}
				}
				if duringWrite {
					beforeWrite = endClaim
				}
				b.do(mailqueue.ActionHold, filter{})
				endClaim()
				b.nothingFor(c)
				b.expect("q", counts{Held: 1})
			})
		})
	}
}

// A muteStore applies a write that leases a mail, and loses the answer.
type muteStore struct{ mailqueue.Store }

func (s muteStore) Commit(ctx context.Context, batches []*mailqueue.Batch) {
	s.Store.Commit(ctx, batches)
	for _, batch := range batches {
		if len(batch.Changes) > 0 && batch.Changes[0].New != nil && batch.Changes[0].New.State == mailqueue.Leased {
			batch.Err = io.ErrUnexpectedEOF
		}
	}
}

func TestARevivalWithoutAnAnswerStrandsNothing(t *testing.T) {
	runBench(t, &bench{wrap: func(s mailqueue.Store) mailqueue.Store { return muteStore{s} }}, func(b *bench) {
		b.add(mail{}, "a")
		l := b.take(b.consumer(options{LeaseTime: time.Second}), "a")
		b.pass(2 * time.Second)
		b.is(l.Extend(b.ctx, time.Minute), io.ErrUnexpectedEOF)
		b.expect("q", counts{Ready: 1})
	})
}

// A slowStore takes a second to store a setting.
type slowStore struct{ mailqueue.Store }

func (s slowStore) Commit(ctx context.Context, batches []*mailqueue.Batch) {
	if len(batches[0].Settings) > 0 {
		time.Sleep(time.Second)
	}
	s.Store.Commit(ctx, batches)
}

func TestARuleRenewedAsItEndsStays(t *testing.T) {
	runBench(t, &bench{wrap: func(s mailqueue.Store) mailqueue.Store { return slowStore{s} }}, func(b *bench) {
		pause := mailqueue.Rule{Kind: mailqueue.RulePause, Destination: "*", Until: b.Now().Add(1500 * time.Millisecond)}
		b.ok(b.SetRule(b.ctx, pause))
		pause.Until = time.Time{}
		b.ok(b.SetRule(b.ctx, pause))
		b.pass(5 * time.Second)
		b.equal(b.Rules(), []mailqueue.Rule{pause})
	})
}
