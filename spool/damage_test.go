package spool

import (
	"errors"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/dgraph-io/badger/v4"

	"example.com/mailqueued/mailqueue"
)

// Badger cuts its newest value log off at the first damaged entry.
func TestDamageInTheNewestValueLogCostsOneMail(t *testing.T) {
	t.Parallel()
	r := newStillRig(t)
	id := r.fill(10, 2000)[2]
	r.checkpoint()
	r.crash()
	r.flip(valueLogFile, markOf(2), 500)
	r.open()
	r.expectDrain(9)
	mails, err := r.broker.Get(t.Context(), id)
	r.ok(err)
	if e := mails[0]; e.Queue != mailqueue.DeadQueue || e.State != mailqueue.Held || !r.logged(id.String()) {
		t.Errorf("the damaged mail is %s in %s", e.State, e.Queue)
	}
}

// Badger replays its write-ahead log up to the first damaged entry.
func TestDamageInTheWriteAheadLogCostsOneEnvelope(t *testing.T) {
	t.Parallel()
	r := newStillRig(t)
	id := r.fill(10, 2000)[2]
	r.checkpoint()
	r.crash()
	r.flip(walFile, senderOf(2), 0)
	r.open()
	r.expectDrain(9)
	if body, err := r.body(id); err != nil || body != numberedBody(2, 2000) || r.counts(mailqueue.DeadQueue).Held != 1 || !r.logged(id.String()) {
		t.Errorf("the body is %.20q, with %v", body, err)
	}
	r.expectSound()
}

func TestTheJournalMakesUpForATornCheckpoint(t *testing.T) {
	t.Parallel()
	r := newStillRig(t)
	r.fill(10, 100)
	r.checkpoint()
	r.crash()
	r.flip(walFile, senderOf(9), 0)
	r.open()
	r.expectSound()
	if r.expectDrain(10); r.logged("damage") {
		t.Error("the log speaks of damage")
	}
}

func TestADamagedTableStopsOpenUntilItIsRepaired(t *testing.T) {
	t.Parallel()
	const mails = 40
	r := startRig(t, func(r *rig) {
		options := r.options()
		options.Clock = func() time.Time { return sampleTime } // so that each run damages the same bytes
		r.openStill(options)
	})
	r.fill(mails, 1100)
	r.ok(r.broker.Close())
	sound := r.dir
	r.ok(os.Remove(r.store.folder.Path(ballastFile)))
	random := rand.New(rand.NewPCG(1, 1))
	for range 6 {
		r.dir = t.TempDir()
		r.ok(os.CopyFS(r.dir, os.DirFS(sound)))
		offset := random.IntN(400) - 200 // in values, keys and lengths
		r.flip(tableFile, senderOf(5+random.IntN(mails-10)), offset)
		if _, err := Open(r.dir, r.options()); !errors.Is(err, mailqueue.ErrDamaged) || !strings.Contains(err.Error(), "--repair") {
			t.Fatalf("Open gives %v", err)
		}
		totals, err := Check(t.Context(), r.dir, true, nil)
		if r.ok(err); totals.Problems <= totals.Repaired {
			t.Errorf("the repair claims %+v", totals)
		}
		r.open()
		r.expectSound()
		aside := int(r.counts(mailqueue.DeadQueue).Held)
		if whole := r.drain(); whole+aside != mails || aside > 30 {
			t.Errorf("damage at %d leaves %d mails whole and %d set aside", offset, whole, aside)
		}
		r.ok(r.broker.Close())
	}
}

func TestADamagedEnvelopeIsSetAsideWhenItsTurnComes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	id := r.fill(5, 300<<10)[1]
	r.tamper(func(w *write) { w.set(pieceKey(envelopeKey("q", id), 0), []byte("rotten")) })
	whole := r.drain()
	r.eventually("the repair", func() bool { return r.logged("checked the spool") })
	r.expectDrain(4 - whole)

	r.ok(r.broker.Close())
	r.open()
	mails, err := r.broker.Get(t.Context(), id)
	r.ok(err)
	body, err := r.body(id)
	r.ok(err)
	if e := mails[0]; e.Queue != mailqueue.DeadQueue || e.State != mailqueue.Held || e.Source != "q" ||
		e.Attributes[remainsAttribute] != "cm90dGVu" || body != numberedBody(1, 300<<10) || r.counts("q").Size() != 0 {
		t.Errorf("the mail is %+v, and its queue has %+v", e, r.counts("q"))
	}
	r.expectSound()
}

// Dropped keys leave no checksum to fail: the counts must show them.
func TestOpenFindsAndRebuildsLostCounters(t *testing.T) {
	t.Parallel()
	counters, meta := pieceKey(key(keyGroup, "q", ""), 0), pieceKey([]byte{keyMeta}, 0)
	for name, damage := range map[string]func(*badger.Txn) error{
		"lost counters":    func(txn *badger.Txn) error { return txn.Delete(counters) },
		"damaged counters": func(txn *badger.Txn) error { return txn.Set(counters, []byte("rotten")) },
		"lost meta":        func(txn *badger.Txn) error { return txn.Delete(meta) },
		"damaged meta":     func(txn *badger.Txn) error { return txn.Set(meta, []byte("rotten")) },
		"older checkpoint": func(txn *badger.Txn) error { return txn.Set(key(keyQueue, "q"), nil) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.fill(5, 100)
			r.checkpoint()
			version := r.store.visible
			if name == "older checkpoint" {
				version++
			}
			txn := r.store.db.NewTransactionAt(version, true)
			r.ok(errors.Join(damage(txn), txn.CommitAt(version, nil), r.broker.Close()))

			if totals, err := Check(t.Context(), r.dir, false, nil); err != nil || totals.Problems == 0 || totals.Mails != 5 {
				t.Errorf("the check gives %+v and %v", totals, err)
			}
			if r.open(); !r.logged("found damage") || r.store.folder.Has(repairFile) {
				t.Error("Open has not repaired it")
			}
			r.expectSound()
			r.expectDrain(5)
		})
	}
}
