package spool

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"example.com/mailqueued/mailqueue"
)

// mostlyGarbage fills a few value logs, and keeps every fifth mail.
func (r *rig) mostlyGarbage() (kept []mailqueue.ID) {
	ids := r.fill(60, 50<<10)
	r.checkpoint()
	for i := 0; i < len(ids); i += 5 {
		kept = append(kept, ids[i])
	}
	gone := mailqueue.Filter{Match: func(e *mailqueue.Envelope) bool { return !slices.Contains(kept, e.ID) }}
	_, err := r.broker.Apply(r.Context(), gone, mailqueue.Action{Kind: mailqueue.ActionPurge}, nil)
	r.ok(err)
	return kept
}

// Badger reads a value log up to the first damaged entry, and then removes it.
func TestCollectingGarbageKeepsTheMailBehindADamagedBody(t *testing.T) {
	t.Parallel()
	r := newStillRig(t)
	kept, first := r.mostlyGarbage(), r.files(valueLogFile)[0]
	r.flip(valueLogFile, markOf(1), 100)
	r.flip(valueLogFile, markOf(5), 100)
	r.flip(valueLogFile, markOf(7), -24) // in a length
	r.ok(r.store.newReclaimer().force(t.Context()))
	if _, err := os.Stat(first); err == nil {
		t.Fatal("the first value log was not collected")
	}
	r.expectDrain(len(kept) - 1)
	if dead := r.counts(mailqueue.DeadQueue); dead.Held != 1 {
		t.Errorf("the dead letters are %+v", dead)
	}
}

func TestAValueLogStaysIfWhatWasMovedIsNotDurable(t *testing.T) {
	t.Parallel()
	r := newStillRig(t)
	r.mostlyGarbage()
	logs := r.files(valueLogFile)
	r.ok(r.store.flushMemtable(t.Context()))
	r.eventually("the compaction", func() bool { return r.store.db.Levels()[0].NumTables == 0 })
	r.with(func() { r.syncError = syscall.EIO })
	if err := r.store.newReclaimer().collect(t.Context(), 0.5); !errors.Is(err, syscall.EIO) {
		t.Errorf("collecting gave %v", err)
	}
	if now := r.files(valueLogFile); len(now) < len(logs) || !slices.Equal(now[:len(logs)], logs) {
		t.Errorf("of %v, %v are left", logs, now)
	}
}

func TestACompactionSyncsItsCountOfGarbage(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fill(1, 100)
	r.ok(r.store.discards.Close())
	_ = r.store.flushMemtable(t.Context()) // the store may have failed by its end
	r.eventually("the sync to fail", func() bool { return errors.Is(r.store.Health(), os.ErrClosed) })
}

func TestDiskComesBackByItself(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fill(140, 200<<10)
	r.checkpoint()
	// In one write. What a collection in the middle of the drain left behind would wait much longer.
	consumer, err := r.broker.Queue("q").Consumer(mailqueue.ConsumerOptions{})
	r.ok(err)
	leases, err := consumer.ReceiveBatch(t.Context(), 140)
	r.ok(err)
	r.ok(leases[139].AckThrough(t.Context()))
	r.eventually("the value logs to go", func() bool { return len(r.files(valueLogFile)) <= 2 })
	r.expectSound()
}

// Garbage collection can bring a deleted key back if its value was in the value log.
func TestOnlyChunksLieInTheValueLog(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	bulk := strings.Repeat("bulk", 5000)
	_, err := r.try(0, 2000, mailqueue.Mail{Attributes: map[string]string{"bulk": bulk}, Recipients: slices.Repeat([]mailqueue.Recipient{{Address: "bulk@example.org"}}, 500)})
	r.ok(err)
	r.store.Commit(t.Context(), []*mailqueue.Batch{{Settings: map[string][]byte{"bulk": []byte(bulk)}}})
	r.checkpoint()
	data, err := os.ReadFile(r.files(valueLogFile)[0])
	r.ok(err)
	if text := string(data); !strings.Contains(text, markOf(0)) || strings.Contains(text, "bulk") {
		t.Error("the value log has more than the body")
	}
}

func TestTheSweepTakesOrphansAndNothingElse(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	gone := r.fill(1, 2000)[0]
	r.expectDrain(1)
	r.fill(3, 300<<10)
	draft, err := r.broker.Queue("q").Draft(t.Context())
	r.ok(err)
	_, err = draft.Write([]byte(numberedBody(3, 300<<10)))
	r.ok(err)
	chunks := len(r.keys(keyBody))
	for range 2 {
		r.tamper(func(w *write) { w.setChunk(mailqueue.Chunk{ID: gone, N: 1, Data: []byte("back again")}) })
		r.ok(r.store.sweep(t.Context()))
		if left := len(r.keys(keyBody)); left != chunks {
			t.Fatalf("%d chunks are left, want %d", left, chunks)
		}
	}
	_, err = draft.Enqueue(t.Context(), mailqueue.Mail{Sender: senderOf(3)})
	r.ok(err)
	r.expectDrain(4)
}

func TestTheSweepSavesABodyWhoseEnvelopeIsLost(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	id := r.fill(2, 2000)[0]
	r.tamper(func(w *write) {
		w.deleteDocument(envelopeKey("q", id), 1)
		w.delete(r.keys(keyReady)[0])
	})
	r.ok(r.store.sweep(t.Context()))
	r.eventually("the repair", func() bool { return r.logged("checked the spool") })
	if body, err := r.body(id); err != nil || body != numberedBody(0, 2000) || !r.logged("should have 2 mails") {
		t.Errorf("the body is %.20q, with %v", body, err)
	}
	r.expectDrain(1)
}
