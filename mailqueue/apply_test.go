package mailqueue_test

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"example.com/mailqueued/mailqueue"
)

func TestFilters(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		first := b.add(mail{Sender: "Ann@One.example", Recipients: mailqueue.To("x@a.example", "y@mx.B.example"), Name: "n"}, "1")
		b.pass(time.Minute)
		b.add(mail{Origin: mailqueue.Origin{User: "bob", Client: "::ffff:192.0.2.7"}, Delay: time.Hour, Group: "g"}, "2")
		b.do(mailqueue.ActionDelete, filter{IDs: []mailqueue.ID{b.add(mail{}, "3")}})
		for want, filters := range map[string][]filter{
			"1 2": {{}, {Queue: "q"}},
			"1": {
				{IDs: []mailqueue.ID{first, first}}, {From: "ann@one.EXAMPLE"}, {From: "@one.example"}, {To: "Y@mx.b.example"},
				{Domain: "A.example"}, {Domain: "*.b.example"}, {Older: time.Minute}, {Name: "n"}, {Before: first + 1},
			},
			"2": {
				{From: "<>"}, {User: "bob"}, {Client: "192.0.2.7"}, {Client: "192.0.2.0/24"}, {Group: "g"}, {After: first},
				{States: []mailqueue.State{mailqueue.Scheduled, mailqueue.Held}},
			},
			"3": {{Queue: "trash"}, {Queue: "trash", States: []mailqueue.State{mailqueue.Held}, Error: "DELETED"}},
			"":  {{From: "ann"}, {Domain: "b.example"}, {Domain: "*.a.example"}, {Queue: "other", IDs: []mailqueue.ID{first}}},
		} {
			for _, f := range filters {
				if got := b.list(f); got != want {
					b.Errorf("%+v matches %q, want %q", f, got, want)
				}
			}
		}
		for field, f := range map[string]filter{
			"state": {States: []mailqueue.State{"redy"}}, "client": {Client: "192.0.2"}, "domain": {Domain: "a@b"}, "older": {Older: -1},
			"from": {From: "@"}, "message_id": {MessageID: "<>"},
		} {
			_, err := b.Apply(b.ctx, f, mailqueue.Action{Kind: mailqueue.ActionPurge}, nil)
			b.invalid(err, field)
		}
		b.equal(b.list(filter{}), "1 2")
	})
}

func TestAnActionOnLeasedMailWaitsForTheAttempt(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		b.add(mail{}, "retried delivered crashed")
		c := b.consumer(options{LeaseTime: time.Hour})
		retried, delivered := b.take(c, "retried"), b.take(c, "delivered")
		b.take(c, "crashed")
		b.equal(b.do(mailqueue.ActionDelete, filter{}), mailqueue.Progress{Scanned: 3, Pending: 3})
		b.equal(b.do(mailqueue.ActionHold, filter{}).Pending, int64(0))
		b.ok(retried.Retry(b.ctx, time.Hour))
		b.ok(delivered.Ack(b.ctx))
		b.restart()
		b.nothingFor(b.consumer(options{}))
		b.expect("q", counts{})
		b.equal(b.list(filter{Queue: "trash"}), "retried crashed")
		b.equal(b.story(retried.ID), []mailqueue.EventKind{mailqueue.EventAttempted, mailqueue.EventDeleted})
	})
}

func TestABulkActionIsPagedAndSparesLaterMail(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		b.addMany(1000, mail{Delay: time.Hour}, "spam")
		c := b.consumer(options{})
		ctx, cancel := context.WithCancel(b.ctx)
		purge := mailqueue.Action{Kind: mailqueue.ActionPurge}
		progress, err := b.Apply(ctx, filter{}, purge, func(mailqueue.Progress) { cancel() })
		b.is(err, context.Canceled)
		b.expect("q", counts{Scheduled: 1000 - progress.Done})

		pages := int64(0)
		rest := must(b.Apply(b.ctx, filter{}, purge, func(mailqueue.Progress) {
			pages++
			b.add(mail{Delay: time.Hour}, "later")
			b.add(mail{}, "fresh")
			b.drain(c, "fresh")
		}))
		b.equal([]any{progress.Done + rest.Done, pages > 5}, []any{int64(1000), true})
		b.expect("q", counts{Scheduled: pages})
	})
}

func TestRestoreIsNeverEarly(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		b.add(mail{}, "retried rejected")
		b.add(mail{Delay: time.Minute}, "delayed")
		c := b.consumer(options{})
		b.ok(b.take(c, "retried").Retry(b.ctx, time.Hour))
		b.ok(b.take(c, "rejected").Reject(b.ctx, "no"))
		b.do(mailqueue.ActionDelete, filter{Queue: "q"})
		b.expect("trash", counts{Held: 2})
		b.equal(b.do(mailqueue.ActionRestore, filter{}).Done, int64(2))
		b.equal(b.do(mailqueue.ActionRestore, filter{Queue: "dead"}).Done, int64(1))
		b.drain(c, "retried rejected")
		b.pass(time.Minute)
		b.drain(c, "delayed")
	})
}

func TestTheTrashIsCappedAndDeadLettersAreNot(t *testing.T) {
	run(t, mailqueue.Config{TrashAge: time.Minute, TrashBytes: 1100}, func(b *bench) {
		b.add(mail{TTL: time.Second}, "dead dead dead")
		for _, body := range []string{"1", "2", "3"} {
			b.pass(time.Second)
			b.do(mailqueue.ActionDelete, filter{IDs: []mailqueue.ID{b.add(mail{}, body)}})
		}
		b.pass(0)
		b.equal(b.list(filter{Queue: "trash"}), "2 3")
		b.pass(time.Minute - time.Second)
		b.equal(b.list(filter{Queue: "trash"}), "3")
		b.do(mailqueue.ActionDelete, filter{Queue: "trash"})
		b.expect("trash", counts{})
		b.expect("dead", counts{Ready: 3})
	})
}

func TestBounceReportsToEachSenderThereIs(t *testing.T) {
	config := mailqueue.Config{Bouncer: func(_ context.Context, e *mailqueue.Envelope, body io.Reader, reason string) (*mailqueue.Submission, error) {
		return &mailqueue.Submission{Queue: "q", Mail: mail{Recipients: mailqueue.To(e.Sender)}, Body: io.MultiReader(strings.NewReader(reason), body)}, nil
	}}
	run(t, config, func(b *bench) {
		b.add(mail{Sender: "ann"}, "mail")
		b.add(mail{}, "bounce")
		progress := must(b.Apply(b.ctx, filter{}, mailqueue.Action{Kind: mailqueue.ActionBounce, Reason: "spam:"}, nil))
		b.equal([]any{progress.Done, b.list(filter{To: "ann"}), b.list(filter{Queue: "trash"}), b.list(filter{Queue: "dead"})},
			[]any{int64(2), "spam:mail", "mail", "bounce"})
	})
}

func TestAHoldCatchesMailYetToCome(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		rule := mailqueue.Rule{Kind: mailqueue.RuleHold, Filter: filter{User: "spammer"}}
		b.ok(b.SetRule(b.ctx, rule))
		b.restart()
		spam := mail{Origin: mailqueue.Origin{User: "spammer"}, Delay: time.Second}
		b.add(spam, "caught")
		b.add(mail{}, "other")
		b.ok(b.RemoveRule(b.ctx, rule))
		b.add(spam, "later")
		b.pass(time.Second)
		c := b.consumer(options{})
		b.drain(c, "other later")
		b.do(mailqueue.ActionRelease, filter{})
		b.drain(c, "caught")
	})
}
