package mailqueue_test

import (
	"io"
	"testing"
	"time"

	"example.com/mailqueued/mailqueue"
	"example.com/mailqueued/spool"
)

func (b *bench) allInvalid(errs []error, want int, field string) {
	b.Helper()
	b.equal(len(errs), want)
	for _, err := range errs {
		b.invalid(err, field)
	}
}

func TestBatchesOfUnequalLengthsAreRefused(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		for _, n := range []int{1, 3} {
			_, errs := b.q.EnqueueBatch(b.ctx, make([]mail, 2), make([]io.Reader, n))
			b.allInvalid(errs, max(n, 2), "bodies")

			drafts := make([]*mailqueue.Draft, n)
			for i := range drafts {
				drafts[i] = must(b.q.Draft(b.ctx))
			}
			_, errs = b.q.EnqueueDrafts(b.ctx, drafts, make([]mail, 2))
			b.allInvalid(errs, max(n, 2), "drafts")
			_, err := drafts[n-1].Write([]byte("x"))
			b.is(err, mailqueue.ErrClosed)
		}
		b.expect("q", counts{})

		b.add(mail{}, "a")
		l := b.take(b.consumer(options{}), "a")
		b.allInvalid(b.SettleBatch(b.ctx, []*mailqueue.Lease{l}, nil), 1, "settlements")
		b.expect("q", counts{Leased: 1})
	})
}

func TestDraftsAndLeasesFromElsewhereAreRefused(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		other := must(mailqueue.Open(must(spool.Open(b.TempDir(), spool.Options{})), mailqueue.Config{}))
		defer func() { b.ok(other.Close()) }()

		drafts := []*mailqueue.Draft{nil, must(other.Queue("q").Draft(b.ctx)), must(b.Queue("r").Draft(b.ctx))}
		_, errs := b.q.EnqueueDrafts(b.ctx, drafts, make([]mail, 3))
		b.allInvalid(errs, 3, "drafts")

		b.add(mail{}, "a")
		l := b.take(b.consumer(options{}), "a")
		ack := mailqueue.Settlement{Result: mailqueue.Delivered}
		b.allInvalid(other.SettleBatch(b.ctx, []*mailqueue.Lease{nil, l}, []mailqueue.Settlement{ack, ack}), 2, "leases")
		b.expect("q", counts{Leased: 1})
	})
}

func TestNothingIsNotAHandlerOrAnImport(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		b.add(mail{}, "a")
		b.invalid(b.consumer(options{}).Handle(b.ctx, 1, nil), "handler")
		_, _, err := b.Import(b.ctx, nil, nil)
		b.invalid(err, "envelope")
	})
}

func TestAnImportCannotSendMailToAQueueThatCannotExist(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		for _, source := range []string{"a/b", mailqueue.TrashQueue} {
			_, _, err := b.Import(b.ctx, &mailqueue.Envelope{Queue: "q", State: mailqueue.Ready, Source: source}, nil)
			b.invalid(err, "source")
		}
		restore := mailqueue.Action{Kind: mailqueue.ActionRestore}
		_, _, err := b.Import(b.ctx, &mailqueue.Envelope{Queue: "q", State: mailqueue.Leased, Pending: restore}, nil)
		b.ok(err)
		b.take(b.consumer(options{}), "")
	})
}

func TestCallsAfterCloseFail(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		id := b.add(mail{}, "a")
		c := b.consumer(options{LeaseTime: time.Hour})
		l, d := b.take(c, "a"), must(b.q.Draft(b.ctx))
		b.ok(b.Close())

		failure := func(_ any, err error) error { return err }
		for _, err := range []error{
			l.Extend(b.ctx, time.Hour), l.Ack(b.ctx), b.try(mail{}, "b"), b.q.Declare(b.ctx), b.q.CheckRoom(1),
			b.SetRule(b.ctx, mailqueue.Rule{Kind: mailqueue.RulePause, Destination: "*"}),
			failure(d.Enqueue(b.ctx, mail{})), failure(c.TryReceive(b.ctx)), failure(b.q.Consumer(options{})),
			failure(b.Get(b.ctx, id)), failure(b.q.Groups(b.ctx)),
			failure(b.Apply(b.ctx, filter{}, mailqueue.Action{Kind: mailqueue.ActionFlush}, nil)),
		} {
			b.is(err, mailqueue.ErrClosed)
		}
	})
}
