package spool

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"example.com/mailqueued/mailqueue"
)

// CheckTotals counts what a check has seen.
type CheckTotals struct {
	Mails    int64
	Bytes    int64 // of their bodies; a shared one counts for each mail
	Problems int64
	// Repaired counts the problems that are gone without a loss. Damaged mail is never among them.
	Repaired int64
}

// Check verifies every body, envelope, index entry and counter on a snapshot,
// while mail flows, and calls problem with a sentence about each fault. With
// repair it rebuilds what follows from the envelopes, and holds damaged mail in
// [mailqueue.DeadQueue]. Its memory grows with the groups, not with the mails.
func (s *Store) Check(ctx context.Context, repair bool, problem func(string)) (CheckTotals, error) {
	c := &checker{Store: s, repair: repair, readBodies: true, report: problem}
	err := c.run(ctx)
	return c.totals, err
}

// Check is [Store.Check] for a spool that no process has open. With repair it
// also saves what can be read of a damaged table, with which [Open] fails.
func Check(ctx context.Context, dir string, repair bool, problem func(string)) (CheckTotals, error) {
	c := &checker{repair: repair, readBodies: true, report: problem}
	err := c.open(dir)
	if err == nil {
		err = cmp.Or(c.run(ctx), c.Close())
	} else if errors.Is(err, mailqueue.ErrDamaged) && !repair {
		c.lost("%v", err)
		return c.totals, nil
	}
	if err != nil {
		return c.totals, fmt.Errorf("checking the spool in %s: %w", dir, err)
	}
	return c.totals, nil
}

// A checker is one run of a check.
type checker struct {
	*Store
	repair, readBodies bool
	report             func(string)

	totals CheckTotals
	fixes  fixes
	// mayHaveLost says that envelopes may be gone, so that a body without one is worth keeping.
	mayHaveLost bool
	// The parts of a submission mostly follow each other, so its body is read once.
	lastBody    uint64
	lastBodyErr error
}

func (c *checker) open(dir string) (err error) {
	if _, err := os.Stat(filepath.Join(dir, formatFile)); err != nil {
		return fmt.Errorf("there is no spool: %w", err)
	}
	if c.Store, err = lock(dir, Options{Logger: slog.New(slog.DiscardHandler)}); err != nil {
		return err
	}
	// Opening makes files, which the daemon must be able to open in turn.
	if owner, err := c.folder.Owner(); err == nil && owner != os.Geteuid() {
		return errors.Join(fmt.Errorf("it belongs to the user with ID %d: run the check as that user", owner), c.folder.Close())
	}
	if !c.repair {
		return c.start(c.openBadger)
	}
	return c.start(func() error {
		return c.salvageBadger(func(table string) { c.lost("the table %s is damaged; kept what could be read", table) })
	})
}

// mended reports a problem that a repair does away with.
func (c *checker) mended(format string, args ...any) {
	if c.repair {
		c.totals.Repaired++
	}
	c.lost(format, args...)
}

// lost reports a problem that nothing but a backup can undo.
func (c *checker) lost(format string, args ...any) {
	if c.totals.Problems++; c.report != nil {
		c.report(fmt.Sprintf(format, args...))
	}
}

// fix has a change made if this is a repair. Mail may have moved since the snapshot, so the change looks again.
func (c *checker) fix(change func(*write)) {
	if c.repair {
		c.fixes.add(change)
	}
}

func (c *checker) run(ctx context.Context) error {
	ctx, cancel := c.untilClosed(ctx)
	defer cancel()
	select {
	case c.checking <- struct{}{}:
		defer func() { <-c.checking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	c.fixes.store = c.Store
	if c.mayHaveLost = c.folder.Has(repairFile); c.mayHaveLost {
		c.lost("damage has been cut out of the spool's files, so changes may be lost")
	}
	if c.repair && c.damaged.Load() && !c.mayHaveLost {
		// Each write replaces the record that shows the damage, and this process may die.
		if err := c.mark(repairFile); err != nil {
			return err
		}
	}
	for _, pass := range []func(context.Context, reader){c.checkRecords, c.checkBodies} {
		err := c.view(func(r reader) error {
			pass(ctx, r)
			return c.fixes.finish(ctx)
		})
		if err != nil {
			return err
		}
	}
	if c.repair && (c.totals.Problems > 0 || c.damaged.Load()) {
		return c.rebuild(ctx)
	}
	return nil
}

// untilClosed returns a context that also ends when the store closes, which waits for readers.
func (s *Store) untilClosed(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	detach := context.AfterFunc(s.running, cancel)
	return ctx, func() {
		detach()
		cancel()
	}
}

func (c *checker) checkRecords(ctx context.Context, r reader) {
	found := newTally()
	for d := range r.documents([]byte{keyEnvelope}, nil) {
		if ctx.Err() != nil {
			return
		}
		if e := c.checkEnvelope(r, d); e != nil {
			found.add(e)
			c.totals.Mails++
			c.totals.Bytes += e.Size
		}
	}
	for _, x := range indexes {
		c.checkIndex(ctx, r, x)
	}
	if ctx.Err() == nil {
		c.checkCounts(r, found)
	}
	c.checkDocuments(ctx, r, keySetting, "the rule %q is damaged; a repair removes it, so set it again")
	c.checkDocuments(ctx, r, keyHistory, "the page %q of the history is damaged; a repair removes it")
}

// checkEnvelope returns nil if the envelope cannot be read.
func (c *checker) checkEnvelope(r reader, d *document) *mailqueue.Envelope {
	queue, id, ok := parseEnvelopeKey(d.key)
	if !ok {
		c.lost("the key %q is not that of an envelope", d.key)
		c.dropDocument(d)
		return nil
	}
	mail, err := d.envelope(queue)
	if err != nil {
		c.lost("the envelope of mail %s in the queue %q is damaged", id, queue)
		c.fix(func(w *write) { w.rescue(queue, id, "its envelope was damaged") })
		return nil
	}
	for _, x := range indexes {
		if k := x.key(mail.Envelope); k != nil && !r.has(k) {
			c.mended("mail %s in the queue %q is missing from the %s index", id, queue, x)
			c.fix(func(w *write) { w.alignEntry(x, queue, id, k) })
		}
	}
	if c.readBodies {
		if c.lastBody != id.Sequence() {
			c.lastBody, c.lastBodyErr = id.Sequence(), r.verifyBody(mail.Envelope)
		}
		if cause := c.lastBodyErr; cause != nil {
			c.lost("mail %s in the queue %q: %v", id, queue, cause)
			c.fix(func(w *write) { w.setAside(queue, id, cause.Error()) })
		}
	}
	return mail.Envelope
}

func (r reader) verifyBody(e *mailqueue.Envelope) error {
	for n := range chunksOf(e.Size) {
		chunk, err := r.chunk(chunkKey(e.ID.Sequence(), n))
		if err != nil || int64(len(chunk)) != chunkLength(e.Size, n) {
			return fmt.Errorf("chunk %d of the body is damaged or missing", n)
		}
	}
	return nil
}

func (x index) String() string { return [...]string{"ready", "scheduler", "expiry", "age"}[x] }

// checkIndex looks for entries that no envelope calls for.
func (c *checker) checkIndex(ctx context.Context, r reader, x index) {
	for item := range r.Items(x.prefix("", mailqueue.Lane{})[:1], nil) {
		if ctx.Err() != nil {
			return
		}
		k := bytes.Clone(item.Key)
		name, rest, _ := bytes.Cut(k[1:], []byte{0})
		if len(rest) < entrySize {
			c.mended("the key %q is not that of an index entry", k)
			c.fix(func(w *write) { w.delete(k) })
			continue
		}
		queue, id := string(name), entryOf(k).id
		mail, err := r.envelope(queue, id)
		switch {
		case err == nil && bytes.Equal(x.key(mail.Envelope), k):
			continue
		case errors.Is(err, mailqueue.ErrDamaged): // reported with the envelopes
		case err != nil && r.has(chunkKey(id.Sequence(), 0)) && !r.hasEnvelope(id):
			c.lost("mail %s is in the %s index of the queue %q, but its envelope is missing", id, x, queue)
			c.fix(func(w *write) { w.rescue(queue, id, "its envelope was missing") })
		default:
			c.mended("the %s index of the queue %q has a stray entry for mail %s", x, queue, id)
		}
		c.fix(func(w *write) { w.alignEntry(x, queue, id, k) })
	}
}

func (c *checker) checkCounts(r reader, found *tally) {
	counted := map[groupName]bool{}
	for d := range r.documents([]byte{keyGroup}, nil) {
		name, stored, err := d.counters()
		if err != nil {
			c.mended("the counters %q are damaged", d.key)
			c.dropDocument(d)
		} else if counted[name] = true; !stored.describe(found.of(name)) {
			c.mended("the counters of the group %q in the queue %q say %+v, and a recount %+v",
				name.group, name.queue, stored.totals(), found.of(name).totals())
		}
	}
	for name := range found.groups {
		if !counted[name] {
			c.mended("the group %q in the queue %q has mail, but no counters", name.group, name.queue)
		}
	}
	switch m, err := r.meta(); {
	case err != nil:
		c.mayHaveLost = true
		c.mended("%v", err)
	case m.mails > found.mails:
		c.mayHaveLost = true
		c.lost("the spool should have %d mails, and %d can be read", m.mails, found.mails)
	case m.mails < found.mails || m.sequence < found.sequence || m.position < found.position:
		c.mended("the spool's own record is behind its mail: it counts %d mails of %d", m.mails, found.mails)
	}
}

func (c *checker) checkDocuments(ctx context.Context, r reader, kind byte, problem string) {
	for d := range r.documents([]byte{kind}, nil) {
		if ctx.Err() != nil {
			return
		}
		if _, err := d.content(); err != nil {
			c.lost(problem, d.key[1:])
			c.dropDocument(d)
		}
	}
}

func (c *checker) dropDocument(d *document) {
	k := bytes.Clone(d.key)
	c.fix(func(w *write) { w.deleteDamaged(k) })
}

// checkBodies compares each body with the mails that refer to it. One without any is no problem, but waste.
func (c *checker) checkBodies(ctx context.Context, r reader) {
	for body := range r.bodies(ctx) {
		id := mailqueue.MakeID(body.sequence, 0)
		stored, err := r.references(body.sequence)
		switch {
		case body.count == 0 && c.mayHaveLost:
			c.lost("the body %s has no envelope", id)
			c.fix(func(w *write) { w.rescue(mailqueue.DeadQueue, id, "its envelope was missing") })
		case body.count == 0:
			c.fix(func(w *write) { w.deleteBody(body.sequence) })
			continue
		case errors.Is(err, mailqueue.ErrNotFound) && body.count == 1:
			continue
		case err == nil && stored.count == body.count && stored.lastPart >= body.lastPart:
			continue
		default:
			c.mended("the body %s has %d mails, and its record says %d", id, body.count, stored.count)
		}
		c.fix(func(w *write) { w.recountReferences(body.sequence) })
	}
}
