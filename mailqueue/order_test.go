package mailqueue_test

import (
	"testing"
	"time"

	"example.com/mailqueued/mailqueue"
	"example.com/mailqueued/scheduler"
)

func TestPriorityGoesFirstAndGroupsTakeTurns(t *testing.T) {
	for _, restart := range []bool{false, true} {
		run(t, mailqueue.Config{}, func(b *bench) {
			b.add(mail{Group: "z"}, "z1 z2 z3")
			b.add(mail{Group: "a"}, "a1 a2")
			b.add(mail{Priority: -1}, "low")
			b.add(mail{Group: "z", Priority: 9}, "high")
			if restart {
				b.restart()
			}
			b.drain(b.consumer(options{}), "high z1 a1 z2 a2 z3 low")
		})
	}
}

func TestDelayedMailIsNeitherEarlyNorLate(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		start := time.Now()
		b.add(mail{Delay: scheduler.Forever}, "never")
		b.add(mail{NotBefore: time.Date(99999, 1, 1, 0, 0, 0, 0, time.UTC)}, "never")
		b.add(mail{Delay: time.Second, NotBefore: start.Add(time.Minute)}, "minute")
		b.add(mail{Delay: 1500*time.Millisecond + 1}, "soon") // earlier than the timer that is set
		b.add(mail{Delay: -time.Hour}, "now")
		b.restart()
		c := b.consumer(options{})
		for _, want := range []struct {
			body  string
			after time.Duration
		}{{"now", 0}, {"soon", 1501 * time.Millisecond}, {"minute", time.Minute}} {
			l := must(c.Receive(b.ctx))
			b.equal([]any{b.text(l), time.Since(start)}, []any{want.body, want.after})
			b.ok(l.Ack(b.ctx))
		}
		b.equal(b.do(mailqueue.ActionFlush, filter{}).Done, int64(2))
		b.drain(c, "never never")
	})
}

func TestFreshMailTakesTurnsWithARetryStorm(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		b.addMany(1000, mail{Delay: time.Second}, "retry")
		b.pass(time.Second)
		b.add(mail{}, "fresh1 fresh2")
		c := b.consumer(options{})
		for _, body := range []string{"retry", "fresh1", "retry", "fresh2", "retry", "retry"} {
			b.take(c, body)
		}
	})
}

func TestAnOrderedGroupStaysWithItsConsumer(t *testing.T) {
	run(t, withPolicy(mailqueue.Policy{Ordered: true}), func(b *bench) {
		b.add(mail{Group: "a"}, "a1 a2")
		last := b.add(mail{Group: "a"}, "a3")
		b.add(mail{Group: "b"}, "b1")
		first, second := b.consumer(options{}), b.consumer(options{})
		a1 := b.take(first, "a1")
		b.drain(second, "b1")
		a2 := b.take(first, "a2")
		b.ok(a1.Ack(b.ctx))

		b.ok(a2.Retry(b.ctx, time.Minute))
		b.nothingFor(first)
		b.equal(b.Obstacle(b.get(last)).Kind, mailqueue.ObstacleOrdered)
		b.pass(time.Minute)
		b.drain(second, "a2 a3")
	})
}

func TestPrefetchCannotOvertakeAnOrderedRetry(t *testing.T) {
	run(t, withPolicy(mailqueue.Policy{Ordered: true}), func(b *bench) {
		b.add(mail{}, "1 2")
		c := b.consumer(options{Window: -1})
		b.ok(b.take(c, "1").Retry(b.ctx, time.Second))
		b.nothingFor(c)
		b.pass(time.Second)
		b.drain(c, "1 2")
	})
}

func TestASerialConsumerGetsAnOrderedGroupOneAtATime(t *testing.T) {
	for _, o := range []options{{Serial: true}, byLetter(9, 0)} {
		run(t, withPolicy(mailqueue.Policy{Ordered: true}), func(b *bench) {
			b.add(mail{Group: "a"}, "1 2")
			c := b.consumer(o)
			first := b.take(c, "1")
			b.nothingFor(c)
			b.ok(first.Ack(b.ctx))
			b.drain(c, "2")
		})
	}
}

func TestTimeToLive(t *testing.T) {
	run(t, withPolicy(mailqueue.Policy{TTL: time.Minute, DeadLetter: "expired"}), func(b *bench) {
		short := b.add(mail{TTL: time.Second}, "short")
		b.add(mail{TTL: time.Hour, Delay: time.Hour}, "capped")
		b.do(mailqueue.ActionHold, filter{IDs: []mailqueue.ID{b.add(mail{}, "held")}})
		b.pass(time.Second - 1)
		b.expect("expired", counts{})
		b.pass(1)
		e := b.get(short)
		b.equal([]any{e.Queue, e.Source, e.Reason}, []any{"expired", "q", "expired: its time to live ended"})
		b.restart()
		b.pass(time.Minute)
		b.equal(b.list(filter{Queue: "expired"}), "short capped")
		b.expect("q", counts{Held: 1})
	})
}

func TestRetriesFromBeforeAClockStepBackAreFlushed(t *testing.T) {
	b := &bench{}
	stepped := make(chan struct{})
	b.options.Clock = func() time.Time {
		select {
		case <-stepped:
			return time.Now().Add(-5 * time.Hour)
		default:
			return time.Now()
		}
	}
	runBench(t, b, func(b *bench) {
		c := b.consumer(options{})
		b.add(mail{}, "retry")
		b.add(mail{Delay: time.Minute}, "delayed")
		b.ok(b.take(c, "retry").Retry(b.ctx, time.Minute))
		close(stepped)
		b.pass(2 * time.Minute)
		b.drain(c, "retry")
	})
}
