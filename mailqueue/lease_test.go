package mailqueue_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/mailqueued/mailqueue"
)

func TestCumulativeAck(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		b.add(mail{}, "1 other 2 3")
		c := b.consumer(options{})
		b.take(c, "1")
		b.take(b.consumer(options{}), "other")
		second := b.take(c, "2")
		b.take(c, "3")
		b.ok(second.AckThrough(b.ctx))
		b.equal(b.list(filter{}), "other 3")
	})
}

func TestALeaseLapsesUnlessExtended(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		id := b.add(mail{}, "1")
		b.add(mail{}, "2")
		c := b.consumer(options{LeaseTime: time.Second})
		l := b.take(c, "1")
		b.ok(c.Close()) // a timed lease goes on
		b.ok(l.Extend(b.ctx, 5*time.Second))
		b.pass(5*time.Second - 1)
		b.expect("q", counts{Ready: 1, Leased: 1})
		b.pass(1)
		b.equal(b.story(id), []mailqueue.EventKind{mailqueue.EventLapsed})

		b.ok(l.Extend(b.ctx, time.Second)) // nobody has taken it
		b.expect("q", counts{Ready: 1, Leased: 1})
		b.pass(time.Second)
		b.take(b.consumer(options{}), "1")
	})
}

func TestALapsedLeaseCannotSettleAnothersMail(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		b.add(mail{}, "1")
		late := b.take(b.consumer(options{LeaseTime: time.Second}), "1")
		b.pass(time.Second)
		current := b.take(b.consumer(options{}), "1")
		for _, err := range []error{
			late.Ack(b.ctx), late.Release(b.ctx), late.Return(b.ctx), late.Retry(b.ctx, time.Hour), late.Reject(b.ctx, "no"), late.Extend(b.ctx, time.Hour),
		} {
			b.is(err, mailqueue.ErrLeaseLost)
		}
		b.ok(current.Retry(b.ctx, time.Hour))
		b.is(late.Ack(b.ctx), mailqueue.ErrLeaseLost)
		b.expect("q", counts{Scheduled: 1})
	})
}

func TestReceiptsSettleTwiceAndAfterARestart(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		b.add(mail{}, "acked rejected")
		retried := b.add(mail{}, "retried")
		c := b.consumer(options{LeaseTime: time.Hour})
		receipts := []string{b.take(c, "acked").Receipt(), b.take(c, "rejected").Receipt(), b.take(c, "retried").Receipt()}
		b.restart()
		for range 2 {
			b.ok(must(b.Lease(b.ctx, receipts[0])).Ack(b.ctx))
			b.ok(must(b.Lease(b.ctx, receipts[1])).Reject(b.ctx, "no"))
			b.ok(must(b.Lease(b.ctx, receipts[2])).Retry(b.ctx, time.Hour))
		}
		b.expect("dead", counts{Ready: 1})
		b.expect("q", counts{Scheduled: 1})
		b.equal(b.get(retried).Attempts, 1)
		for _, bad := range []string{"", "1-2-3", "1-2-3-4-5", "1-2-3-?", receipts[0] + "-"} {
			_, err := b.Lease(b.ctx, bad)
			b.invalid(err, "receipt")
		}
	})
}

func TestEachRecipientIsSettledAlone(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		id := b.add(mail{Recipients: mailqueue.To("delivered", "deferred", "bounced", "rejected"), Attributes: map[string]string{"a": "1"}}, "body")
		l := b.take(b.consumer(options{}), "body")
		l.Recipients[1].Address, l.Attributes["a"] = "the consumer's own copy", "changed"
		b.invalid(l.Settle(b.ctx, mailqueue.Settlement{}), "result")
		b.invalid(l.Settle(b.ctx, mailqueue.Settlement{Outcomes: make([]mailqueue.Outcome, 1)}), "outcomes")
		b.ok(l.Settle(b.ctx, mailqueue.Settlement{
			Outcomes: []mailqueue.Outcome{
				{Result: mailqueue.Delivered}, {Result: mailqueue.Deferred, Reply: "450"},
				{Result: mailqueue.Bounced, Reply: "550"}, {Result: mailqueue.Rejected, Reply: strings.Repeat("5", 9999)},
			},
			RetryAfter: time.Minute, Host: "mx", Stage: "rcpt", Transcript: strings.Repeat("-", 9999) + "end", Attributes: map[string]string{"b": "2"},
		}))
		b.restart()
		parts := must(b.Get(b.ctx, id))
		b.equal([]string{parts[0].Queue, parts[1].Queue, parts[2].Queue}, []string{"q", "dead", "trash"})
		b.equal(parts[0].Recipients, []mailqueue.Recipient{{Address: "deferred", Error: "450"}})
		b.equal(parts[0].Attributes, map[string]string{"a": "1", "b": "2"})
		b.equal([]any{len(parts[0].LastAttempt.Transcript), strings.HasSuffix(parts[0].LastAttempt.Transcript, "end"), len(parts[1].Reason)}, []any{2048, true, 512})
		events := must(b.History(b.ctx, mailqueue.HistoryQuery{Address: "delivered"}))
		b.equal([]any{len(events), events[0].Attempt, events[0].Host, events[0].Outcomes[2]},
			[]any{1, 1, "mx", mailqueue.Outcome{Address: "bounced", Result: mailqueue.Bounced, Reply: "550"}})

		b.pass(time.Minute)
		b.drain(b.consumer(options{}), "body")
		b.equal(b.list(filter{Queue: "trash"}), "body") // it outlives the mail that it was split from
	})
}

func TestRejectingADeadLetterHoldsIt(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		id := b.add(mail{}, "1")
		b.ok(b.take(b.consumer(options{}), "1").Reject(b.ctx, "first"))
		dead := must(b.Queue("dead").Consumer(options{}))
		b.ok(b.take(dead, "1").Reject(b.ctx, "second"))
		b.nothingFor(dead)
		b.equal(b.get(id).Source, "q")
	})
}

// A faultyStore fails the calls for which its functions return an error.
type faultyStore struct {
	mailqueue.Store
	commit func() error
	claim  func(queue string) error
	chunk  func(n int) error
}

func (s faultyStore) Commit(ctx context.Context, batches []*mailqueue.Batch) {
	if s.commit != nil {
		if err := s.commit(); err != nil {
			for _, batch := range batches {
				batch.Err = err
			}
			return
		}
	}
	s.Store.Commit(ctx, batches)
}

func (s faultyStore) Claim(ctx context.Context, queue string, wants []mailqueue.Want) ([]mailqueue.Claimed, error) {
	if s.claim != nil {
		if err := s.claim(queue); err != nil {
			return nil, err
		}
	}
	return s.Store.Claim(ctx, queue, wants)
}

func (s faultyStore) Chunk(ctx context.Context, id mailqueue.ID, n int) ([]byte, error) {
	if s.chunk != nil {
		if err := s.chunk(n); err != nil {
			return nil, err
		}
	}
	return s.Store.Chunk(ctx, id, n)
}

func TestAStoreThatIsAwayStrandsNothing(t *testing.T) {
	errAway := errors.New("the store is away")
	var away atomic.Bool
	fail := func() error {
		if away.Load() {
			return errAway
		}
		return nil
	}
	b := &bench{wrap: func(s mailqueue.Store) mailqueue.Store {
		return faultyStore{Store: s, commit: fail, claim: func(string) error { return fail() }}
	}}
	runBench(t, b, func(b *bench) {
		b.add(mail{}, "bounced lapsed waiting")
		c := b.consumer(options{})
		l := b.take(c, "bounced")
		b.take(b.consumer(options{LeaseTime: time.Second}), "lapsed")
		bounce := func() error {
			return l.Settle(b.ctx, mailqueue.Settlement{Result: mailqueue.Bounced, New: []mailqueue.Submission{{Queue: "q", Body: strings.NewReader("report")}}})
		}

		away.Store(true)
		b.is(b.try(mail{}, "refused"), errAway)
		b.is(bounce(), errAway)
		_, err := c.TryReceive(b.ctx)
		b.is(err, errAway)
		b.pass(5 * time.Second)
		b.expect("q", counts{Ready: 1, Leased: 2})

		away.Store(false)
		b.pass(time.Second)
		b.ok(bounce())
		b.is(bounce(), mailqueue.ErrLeaseLost)
		b.drain(c, "lapsed waiting report")
	})
}
