package mailqueue_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/mailqueued/mailqueue"
	"example.com/mailqueued/scheduler"
)

// byLetter routes each group to the hop of its first letter.
func byLetter(limit int, rate float64) options {
	return options{Route: func(group string) mailqueue.Hop { return mailqueue.Hop{Name: group[:1], Limit: limit, Rate: rate} }}
}

func TestGroupsShareTheCapOfTheirHop(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		var last mailqueue.ID
		for i := range 50 {
			last = b.add(mail{Group: fmt.Sprint("silent", i), Priority: 1}, "s")
		}
		b.add(mail{Group: "fast"}, "f1 f2 f3")
		c := b.consumer(byLetter(2, 0))
		stuck := b.take(c, "s")
		b.take(c, "s")
		b.drain(c, "f1 f2 f3")
		b.equal([]any{stuck.Hop(), b.Obstacle(b.get(last)).Kind}, []any{"s", mailqueue.ObstacleCapped})

		b.ok(stuck.Ack(b.ctx))
		b.take(c, "s")
		b.nothingFor(c)
		c.SetHopLimit("s", 3)
		b.take(c, "s")
		b.nothingFor(c)
	})
}

func TestAnAckBehindAHopSharesTheNextSync(t *testing.T) {
	var sizes []int
	run(t, mailqueue.Config{OnCommit: func(_ time.Duration, batches int) { sizes = append(sizes, batches) }}, func(b *bench) {
		c := b.consumer(byLetter(1, 0))
		b.add(mail{Group: "a"}, "1")
		first := b.take(c, "1")
		acked := later(func() error { return first.Ack(b.ctx) })
		b.add(mail{Group: "a"}, "2")
		b.ok(<-acked)
		start := time.Now()
		b.drain(c, "2")
		b.equal([]any{sizes, time.Since(start)}, []any{[]int{1, 2, 1}, 2 * time.Millisecond})
	})
}

func TestAHopKeepsItsRate(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		b.add(mail{Group: "a1"}, "1 3")
		b.add(mail{Group: "a2"}, "2")
		c := b.consumer(byLetter(9, 0.5))
		for _, body := range []string{"1", "2", "3"} {
			b.drain(c, body)
			b.pass(2 * time.Second)
		}
	})
}

func TestADeadHopCostsOneProbe(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		schedule, refused := scheduler.Schedule{10 * time.Second, time.Minute}, mailqueue.Attempt{Stage: "connect", Error: "refused"}
		b.add(mail{Group: "dead", Recipients: mailqueue.To("x")}, "1 2 3 4")
		behind := b.add(mail{Group: "dead", Recipients: mailqueue.To("x")}, "5")
		c := b.consumer(byLetter(5, 0))
		fail := func(leases ...*mailqueue.Lease) (until time.Time) {
			for _, l := range leases {
				until = c.BackOff("d", schedule, refused)
				b.ok(l.Retry(b.ctx, time.Hour))
			}
			b.nothingFor(c)
			return until
		}
		failed := time.Now() // settling takes some of the wait
		until := fail(b.take(c, "1"), b.take(c, "2"))
		if wait := until.Sub(failed); wait < schedule[0] || wait > 11*time.Second {
			b.Fatalf("two failures at once backed off for %v", wait)
		}
		e := b.get(behind)
		b.equal([]any{e.Attempts, e.Recipients[0].Error, e.Due, b.Obstacle(e).Kind}, []any{1, "refused", until, mailqueue.ObstacleBackOff})
		b.equal(b.list(filter{Error: "REFUSED"}), "3 4 5")
		group := must(b.q.Groups(b.ctx))[0]
		b.equal([]any{group.LastError, group.NextDue}, []any{"refused", until})

		b.pass(time.Until(until))
		probe := b.take(c, "3")
		b.nothingFor(c)
		failed = time.Now()
		if wait := fail(probe).Sub(failed); wait < time.Minute {
			b.Fatalf("the second back-off is %v", wait)
		}
		b.equal([]int{b.get(probe.ID).Attempts, b.get(behind).Attempts}, []int{2, 2})

		b.equal(b.do(mailqueue.ActionFlush, filter{States: []mailqueue.State{mailqueue.Ready}}).Done, int64(2))
		b.take(c, "4")
		b.nothingFor(c)
		c.Recover("d")
		b.equal(b.take(c, "5").Attempts, 2)
	})
}

func TestANewRouteAppliesToQueuedMail(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		id := b.add(mail{Group: "a"}, "1")
		b.equal(b.Obstacle(b.get(id)).Kind, mailqueue.ObstacleNoConsumer)
		var limit atomic.Int64
		c := b.consumer(options{Route: func(string) mailqueue.Hop { return mailqueue.Hop{Limit: int(limit.Load())} }})
		b.equal(b.Obstacle(b.get(id)).Kind, mailqueue.ObstacleNoRoute)
		b.add(mail{Group: "b"}, "2")
		received := later(func() string { return b.text(must(c.Receive(b.ctx))) })
		b.drain(b.consumer(options{Only: []string{"b"}}), "2") // routes bind only their own consumer
		limit.Store(1)
		c.Reroute()
		b.equal(<-received, "1")
	})
}

func TestAPauseSurvivesARestartAndEndsByItself(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		id := b.add(mail{Group: "mx.example.org"}, "paused")
		b.add(mail{Group: "example.org"}, "free")
		b.ok(b.SetRule(b.ctx, mailqueue.Rule{Kind: mailqueue.RulePause, Destination: "*.Example.org", Until: time.Now().Add(time.Minute)}))
		b.restart()
		c := b.consumer(options{})
		b.drain(c, "free")
		b.equal(b.Obstacle(b.get(id)).Kind, mailqueue.ObstaclePaused)
		b.pass(time.Minute)
		b.equal(b.take(c, "paused").Attempts, 0)
		b.equal(len(b.Rules()), 0)
		b.is(b.RemoveRule(b.ctx, mailqueue.Rule{Kind: mailqueue.RulePause, Destination: "*.example.org"}), mailqueue.ErrNotFound)
		b.invalid(b.SetRule(b.ctx, mailqueue.Rule{Kind: mailqueue.RulePause}), "destination")
		b.invalid(b.SetRule(b.ctx, mailqueue.Rule{Kind: mailqueue.RuleThrottle, Destination: "*"}), "rate")
	})
}

func TestThrottledGroupsShareTheirRate(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		rule := mailqueue.Rule{Kind: mailqueue.RuleThrottle, Destination: "*.slow", Rate: 1}
		b.ok(b.SetRule(b.ctx, rule))
		b.add(mail{Group: "a.slow"}, "a1 a2 a3")
		b.add(mail{Group: "b.slow"}, "b1 b2")
		b.add(mail{Group: "fast"}, "f1 f2")
		c := b.consumer(options{})
		b.drain(c, "a1 f1 f2")
		for body := range strings.FieldsSeq("b1 a2") {
			b.pass(time.Second)
			b.drain(c, body)
		}
		b.ok(b.RemoveRule(b.ctx, rule))
		b.drain(c, "b2 a3")
	})
}
