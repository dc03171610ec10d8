package mailqueue_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"example.com/mailqueued/mailqueue"
)

func TestBodiesComeBackByteForByte(t *testing.T) {
	const chunk = mailqueue.ChunkSize
	run(t, mailqueue.Config{}, func(b *bench) {
		random := rand.NewChaCha8([32]byte{})
		for _, size := range []int{0, 1, chunk - 1, chunk, chunk + 1, 2 * chunk, 2*chunk + 1} {
			body := make([]byte, size)
			must(random.Read(body))
			must(b.q.Enqueue(b.ctx, mail{}, iotest.HalfReader(bytes.NewReader(body))))
			d := must(b.q.Draft(b.ctx))
			must(d.Write(body))
			id := must(d.Enqueue(b.ctx, mail{}))
			d.Discard()
			b.equal(id, d.ID())
			b.ok(iotest.TestReader(must(b.Body(b.ctx, id)), body))

			c := b.consumer(options{})
			for range 2 {
				l, copied := must(c.Receive(b.ctx)), new(bytes.Buffer)
				must(io.Copy(copied, l.Body(b.ctx)))
				b.equal([]any{l.Size, bytes.Equal(copied.Bytes(), body)}, []any{int64(size), true})
				b.ok(l.Ack(b.ctx))
			}
		}
	})
}

// watchedZeros calls look every 8 MiB.
type watchedZeros struct {
	look   func()
	passed int
}

func (z *watchedZeros) Read(p []byte) (int, error) { clear(p); return z.Write(p) }

func (z *watchedZeros) Write(p []byte) (int, error) {
	if z.passed += len(p); z.passed >= 8<<20 {
		z.passed = 0
		z.look()
	}
	return len(p), nil
}

func TestALargeBodyStreamsInBoundedMemory(t *testing.T) {
	const size = 96 << 20
	const journal = 2 * 9 << 20 // what the spool holds of any mail, until its checkpoints
	run(t, mailqueue.Config{}, func(b *bench) {
		live := func() int64 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc)
		}
		before, most := live(), int64(0)
		zeros := &watchedZeros{look: func() { most = max(most, live()-before) }}
		id := must(b.q.Enqueue(b.ctx, mail{}, io.LimitReader(zeros, size)))
		b.equal(must(io.Copy(zeros, must(b.Body(b.ctx, id)))), int64(size))
		if most > journal+8*mailqueue.ChunkSize {
			b.Fatalf("a body of %d bytes took %d of memory", size, most)
		}
	})
}

func TestACutOrOversizeBodyLeavesNothing(t *testing.T) {
	var store mailqueue.Store
	b := &bench{
		config: mailqueue.Config{MaxBodyBytes: 3 * mailqueue.ChunkSize},
		wrap:   func(s mailqueue.Store) mailqueue.Store { store = s; return s },
	}
	runBench(t, b, func(b *bench) {
		large := strings.Repeat("x", 3*mailqueue.ChunkSize)
		cut := fmt.Errorf("connection: %w", io.EOF)
		for want, rest := range map[error]io.Reader{cut: iotest.ErrReader(cut), mailqueue.ErrTooLarge: strings.NewReader("x")} {
			d := must(b.q.Draft(b.ctx))
			_, err := d.ReadFrom(io.MultiReader(strings.NewReader(large), rest))
			b.is(err, want)
			_, err = d.Enqueue(b.ctx, mail{})
			b.is(err, want)
			_, err = store.Chunk(b.ctx, d.ID(), 0)
			b.is(err, mailqueue.ErrNotFound)
		}
		b.ok(b.try(mail{}, large))
		b.expect("q", counts{Ready: 1})
	})
}

func TestADamagedBodyIsSetAside(t *testing.T) {
	b := &bench{wrap: func(s mailqueue.Store) mailqueue.Store {
		return faultyStore{Store: s, chunk: func(n int) error { return map[int]error{1: mailqueue.ErrDamaged}[n] }}
	}}
	runBench(t, b, func(b *bench) {
		id := b.add(mail{}, strings.Repeat("x", mailqueue.ChunkSize+1))
		b.add(mail{}, "sound")
		c := b.consumer(options{MaxUnsettled: 1})
		l := must(c.Receive(b.ctx))
		_, err := io.ReadAll(l.Body(b.ctx))
		b.is(err, mailqueue.ErrDamaged)
		b.drain(c, "sound")
		b.ok(l.Retry(b.ctx, 0))
		e := b.get(id)
		b.equal([]any{e.Queue, e.State, e.Reason}, []any{"dead", mailqueue.Held, "chunk 1 of the body is damaged or missing"})
	})
}

func TestBadMailIsRefusedByField(t *testing.T) {
	run(t, mailqueue.Config{ByDomain: []string{"relay"}}, func(b *bench) {
		long := strings.Repeat("x", 256)
		for field, m := range map[string]mail{
			"priority": {Priority: 10}, "group": {Group: "a\x00b"}, "key": {Key: long}, "ttl": {TTL: -1},
			"idempotency key": {IdempotencyKey: "\n"}, "from": {Sender: "a\r\nRSET"}, "to": {Recipients: mailqueue.To("")},
		} {
			b.invalid(b.try(m, ""), field)
		}
		for _, name := range []string{"", "..", "a/b", "a.*", "trash", long, "\xff"} {
			_, err := b.Queue(name).Enqueue(b.ctx, mail{}, nil)
			b.invalid(err, "queue")
		}
		_, err := b.Queue("relay").Enqueue(b.ctx, mail{}, nil)
		b.invalid(err, "to")
		b.is(b.try(mail{Attributes: map[string]string{"a": strings.Repeat("x", mailqueue.MaxEnvelopeBytes)}}, ""), mailqueue.ErrTooLarge)
		b.equal(len(must(b.Counts(b.ctx))), 0)
	})
}

func TestTheLargestEnvelopeCanStillBeSettled(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		m, outcomes := mail{}, []mailqueue.Outcome{}
		for i := range mailqueue.MaxRecipients {
			m.Recipients = append(m.Recipients, mailqueue.Recipient{Address: fmt.Sprintf("%046d", i)})
			outcomes = append(outcomes, mailqueue.Outcome{Result: []mailqueue.Result{mailqueue.Deferred, mailqueue.Bounced}[i%2], Reply: strings.Repeat("4", 999)})
		}
		b.add(m, "big")
		b.ok(b.take(b.consumer(options{}), "big").Settle(b.ctx, mailqueue.Settlement{Outcomes: outcomes}))
		b.expect("q", counts{Ready: 1})
	})
}

func TestASubmissionIsSplitByDomain(t *testing.T) {
	run(t, mailqueue.Config{ByDomain: []string{"q"}}, func(b *bench) {
		m := mail{Recipients: mailqueue.To("a@One.example", "b@two.example.", "c@one.EXAMPLE"), Key: "k"}
		b.add(m, "replaced")
		id := b.add(m, "body")
		parts := must(b.Get(b.ctx, id))
		b.equal([]any{len(parts), parts[0].ID.String(), parts[0].Group, parts[0].Addresses(), parts[1].Group},
			[]any{2, id.String() + ".1", "one.example", []string{"a@One.example", "c@one.EXAMPLE"}, "two.example"})
		b.equal(must(mailqueue.ParseID(strings.ToLower(parts[1].ID.String()))), parts[1].ID)

		must(b.Queue("other").Enqueue(b.ctx, m, strings.NewReader("moved")))
		must(b.Apply(b.ctx, filter{Queue: "other"}, mailqueue.Action{Kind: mailqueue.ActionMove, Queue: "q"}, nil))
		b.drain(b.consumer(options{}), "body body moved moved")
	})
}

func TestTheEnvelopeDescribesTheBody(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		for body, want := range map[string]string{
			"Message-ID: <a@b>\r\n\r\n":                      "a@b",
			"From x\nno colon\nmessage-id:\n\t<a@b> (c)\n\n": "a@b",
			"Message-ID: bare@b":                             "bare@b",
			"Message-ID:\r\nTo: <a@b>\r\n":                   "",
			"X: y\r\n Message-ID: <a@b>\r\n":                 "",
			"Subject: é\r\n\r\nMessage-ID: <a@b>\r\n":        "",
		} {
			e := b.get(must(b.q.Enqueue(b.ctx, mail{}, strings.NewReader(body))))
			b.equal([]any{body, e.MessageID, e.EightBit}, []any{body, want, strings.Contains(body, "é")})
		}
	})
}

func TestARepeatedEnqueueStoresNothing(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		m := mail{IdempotencyKey: "once", IdempotencyWindow: time.Minute}
		id := b.add(m, "first")
		b.restart()
		b.equal(b.add(m, "second"), id)
		b.pass(time.Minute)
		b.add(m, "third")
		b.equal(b.list(filter{}), "first third")
	})
}

func TestWaitingWritesShareOneCommit(t *testing.T) {
	var sizes []int
	var syncing chan struct{}
	b := &bench{
		config: mailqueue.Config{OnCommit: func(_ time.Duration, batches int) { sizes = append(sizes, batches) }},
		wrap: func(s mailqueue.Store) mailqueue.Store {
			syncing = make(chan struct{})
			return faultyStore{Store: s, commit: func() error { <-syncing; return nil }}
		},
	}
	runBench(t, b, func(b *bench) {
		var producers sync.WaitGroup
		errs := make([]error, 50)
		for i := range errs {
			producers.Go(func() { errs[i] = b.try(mail{}, "x") })
		}
		b.pass(0)
		close(syncing)
		producers.Wait()
		b.ok(errors.Join(errs...))
		b.equal(sizes, []int{1, 49})
	})
}

func TestImportKeepsTheScheduleAndRepeatsNothing(t *testing.T) {
	run(t, mailqueue.Config{}, func(b *bench) {
		id := b.add(mail{Sender: "a", Recipients: mailqueue.To("b"), TTL: 9 * time.Hour}, "body")
		b.ok(b.take(b.consumer(options{}), "body").Retry(b.ctx, time.Hour))
		b.do(mailqueue.ActionHold, filter{})
		exported := b.get(id)
		b.do(mailqueue.ActionPurge, filter{})
		b.pass(time.Second)

		_, _, err := b.Import(b.ctx, exported, strings.NewReader("cut"))
		b.invalid(err, "body")
		for _, want := range []bool{false, true} {
			var repeated bool
			id, repeated, err = b.Import(b.ctx, exported, strings.NewReader("body"))
			b.equal([]any{repeated, err}, []any{want, nil})
		}
		b.restart()
		imported := b.get(id)
		b.equal([]any{imported.State, imported.Attempts, imported.Due.Equal(exported.Due), imported.Enqueued.Equal(exported.Enqueued)},
			[]any{mailqueue.Held, 1, true, true})
		b.do(mailqueue.ActionRelease, filter{})
		b.expect("q", counts{Scheduled: 1})
	})
}
