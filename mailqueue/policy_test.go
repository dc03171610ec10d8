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

func TestTheMostSpecificPolicyWins(t *testing.T) {
	config := mailqueue.Config{Policies: []mailqueue.Policy{
		{Queues: ">", MaxMails: 1}, {Queues: "a.>", MaxMails: 2}, {Queues: "a.*", MaxMails: 3},
		{Queues: "a.b", MaxMails: 4}, {Queues: "*.b", MaxMails: 5}, {Queues: "a.*.c", MaxMails: 6},
	}}
	run(t, config, func(b *bench) {
		for queue, want := range map[string]int64{"a": 1, "x.y": 1, "a.x.y": 2, "a.x": 3, "a.b": 4, "x.b": 5, "a.b.c": 6} {
			b.q = b.Queue(queue)
			for range 9 {
				_ = b.try(mail{}, "")
			}
			b.expect(queue, counts{Ready: want})
		}
		for _, pattern := range []string{"", "a..b", "a*", ">.a"} {
			b.invalid(b.SetPolicies([]mailqueue.Policy{{Queues: pattern}}, mailqueue.Limits{}), "queues")
		}
	})
}

func TestLimits(t *testing.T) {
	for name, config := range map[string]mailqueue.Config{
		"mails":        withPolicy(mailqueue.Policy{MaxMails: 20}),
		"bytes":        withPolicy(mailqueue.Policy{MaxBytes: 62}),
		"per consumer": withPolicy(mailqueue.Policy{MaxMailsPerConsumer: 20}),
		"broker mails": {Policies: withPolicy(mailqueue.Policy{MaxMails: 99}).Policies, Limits: mailqueue.Limits{MaxMails: 20}},
		"broker bytes": {Limits: mailqueue.Limits{MaxBytes: 60}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, config, func(b *bench) {
				b.ok(b.q.CheckRoom(3))
				var producers sync.WaitGroup
				errs := make([]error, 20)
				for i := range errs {
					producers.Go(func() { errs[i] = b.try(mail{}, "abc") })
				}
				producers.Wait()
				b.ok(errors.Join(errs...))
				b.restart()
				b.is(b.try(mail{}, "abc"), mailqueue.ErrFull)
				b.is(b.q.CheckRoom(3), mailqueue.ErrFull)

				l := b.take(b.consumer(options{}), "abc")
				b.is(b.try(mail{}, "abc"), mailqueue.ErrFull) // leased mail counts
				b.ok(l.Ack(b.ctx))
				b.ok(b.try(mail{}, "abc"))
			})
		})
	}
}

func TestAFullQueueBlocksItsProducers(t *testing.T) {
	run(t, withPolicy(mailqueue.Policy{MaxMailsPerConsumer: 1, MaxBytes: 99, Block: true}), func(b *bench) {
		b.add(mail{}, "1")
		ctx, cancel := context.WithTimeout(b.ctx, time.Minute)
		defer cancel()
		_, err := b.q.Enqueue(ctx, mail{}, nil)
		b.is(err, mailqueue.ErrFull)
		b.is(err, context.DeadlineExceeded)
		b.is(b.try(mail{}, strings.Repeat("x", 100)), mailqueue.ErrFull) // at once: it can never fit

		c := b.consumer(options{})
		blocked := later(func() error { return b.try(mail{}, "2") })
		b.equal(len(blocked), 0)
		b.ok(b.take(c, "1").Ack(b.ctx))
		b.ok(<-blocked)

		blocked = later(func() error { return b.try(mail{}, "3") })
		b.consumer(options{})
		b.ok(<-blocked)

		blocked = later(func() error { return b.try(mail{}, "4") })
		b.ok(b.Close())
		b.is(<-blocked, mailqueue.ErrClosed)
	})
}

func TestAFullQueueRefusesOnlyNewMail(t *testing.T) {
	config := mailqueue.Config{Policies: []mailqueue.Policy{{Queues: ">", MaxMails: 2, Block: true}}}
	run(t, config, func(b *bench) {
		first := b.add(mail{IdempotencyKey: "once"}, "1")
		b.add(mail{Key: "k"}, "old")
		blocked := later(func() error { return b.try(mail{Key: "other"}, "blocked") })
		b.equal(b.add(mail{IdempotencyKey: "once"}, "repeat"), first)
		b.add(mail{Key: "k"}, "2")
		for range 2 {
			must(b.Queue("dead").Enqueue(b.ctx, mail{}, nil))
		}

		c := b.consumer(options{})
		b.ok(b.take(c, "1").Retry(b.ctx, time.Hour))
		b.ok(b.take(c, "2").Settle(b.ctx, mailqueue.Settlement{
			Result: mailqueue.Rejected, New: []mailqueue.Submission{{Queue: "q", Body: strings.NewReader("bounce")}},
		}))
		b.expect("dead", counts{Ready: 3})
		b.equal([]any{b.list(filter{Queue: "q"}), len(blocked)}, []any{"1 bounce", 0})
		b.ok(b.SetPolicies(nil, mailqueue.Limits{}))
		b.ok(<-blocked)
	})
}
