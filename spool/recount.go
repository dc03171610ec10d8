package spool

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"sync"

	"example.com/mailqueued/mailqueue"
)

// A tally counts envelopes.
type tally struct {
	groups   map[groupName]*counters
	mails    int64
	sequence uint64 // the highest
	position int64
}

func newTally() *tally { return &tally{groups: map[groupName]*counters{}} }

func (t *tally) add(e *mailqueue.Envelope) {
	name := groupName{e.Queue, e.Group}
	t.groups[name] = t.of(name)
	t.groups[name].count(e, 1)
	t.mails++
	t.sequence, t.position = max(t.sequence, e.ID.Sequence()), max(t.position, e.Placement.Position)
}

func (t *tally) of(name groupName) *counters {
	if c := t.groups[name]; c != nil {
		return c
	}
	return new(counters)
}

// add adds other to c, with sign 1, or takes it away, with -1.
func (c *counters) add(other *counters, sign int64) {
	if sign > 0 && other.scheduled > 0 && (c.scheduled == 0 || other.dueFloor < c.dueFloor) {
		c.dueFloor = other.dueFloor
	}
	theirs := other.sums()
	for i, sum := range c.sums() {
		*sum += sign * *theirs[i]
	}
	for _, l := range other.lanes {
		c.countInLane(l.laneKey, l.floor, sign*l.mails)
	}
}

func (c *counters) sums() [6]*int64 {
	return [...]*int64{&c.scheduled, &c.held, &c.bytes, &c.blocking, &c.expiring, &c.aged}
}

// describe reports whether c, as stored, is true of the mail that was found.
func (c *counters) describe(found *counters) bool {
	mine, theirs := c.sums(), found.sums()
	return slices.EqualFunc(mine[:], theirs[:], func(a, b *int64) bool { return *a == *b }) &&
		(found.scheduled == 0 || c.dueFloor <= found.dueFloor) &&
		len(c.lanes) == len(found.lanes) &&
		!slices.ContainsFunc(found.lanes, func(l laneCount) bool {
			return !slices.ContainsFunc(c.lanes, func(stored laneCount) bool {
				return stored.laneKey == l.laneKey && stored.mails == l.mails && stored.floor <= l.floor
			})
		})
}

// mailsAdded returns by how many mails the write grows the spool.
func (w *write) mailsAdded() (n int64) {
	for _, m := range w.moves {
		if m.from.Envelope == nil {
			n++
		}
		if m.to.Envelope == nil {
			n--
		}
	}
	return n
}

// A recount finds the true counters without stopping mail: it counts a snapshot,
// and what writes have added and removed since.
type recount struct {
	found, added, removed *tally
	historyError          int64 // by how many bytes the history's count is too low
}

// follow is called for each commit. r may be nil.
func (r *recount) follow(moves []move) {
	if r == nil {
		return
	}
	for _, m := range moves {
		if m.from.Envelope != nil {
			r.removed.add(m.from.Envelope)
		}
		if m.to.Envelope != nil {
			r.added.add(m.to.Envelope)
		}
	}
}

func (r *recount) of(name groupName) *counters {
	c := new(counters)
	c.add(r.found.of(name), 1)
	c.add(r.added.of(name), 1)
	c.add(r.removed.of(name), -1)
	return c
}

// rebuild replaces all counters, and the state in memory, with what the envelopes say.
func (s *Store) rebuild(ctx context.Context) error {
	const groupsPerWrite = 256
	r := &recount{found: newTally(), added: newTally(), removed: newTally()}
	defer func() {
		s.writer <- struct{}{}
		s.recount = nil
		<-s.writer
	}()
	if err := s.countSnapshot(ctx, r); err != nil {
		return err
	}
	for page := range slices.Chunk(s.groupNames(r.found), groupsPerWrite) {
		if err := s.write(func(w *write) { w.replaceCounters(r, page) }); err != nil {
			return err
		}
	}
	err := s.write(func(w *write) {
		s.raiseSequence(r.found.sequence)
		w.meta.mails = r.found.mails + r.added.mails - r.removed.mails
		w.meta.position = max(w.meta.position, r.found.position)
		w.meta.historyBytes += r.historyError
		w.meta.historyStart = 0
		w.keys++ // so that it is stored
		w.then = s.resetExpiry
	})
	if err != nil {
		return err
	}
	s.damaged.Store(false)
	return s.unmark(repairFile)
}

func (s *Store) countSnapshot(ctx context.Context, r *recount) error {
	s.writer <- struct{}{}
	letWrite := sync.OnceFunc(func() { <-s.writer })
	defer letWrite()
	s.recount, r.historyError = r, -s.meta.historyBytes
	return s.view(func(snapshot reader) error {
		letWrite()
		for d := range snapshot.documents([]byte{keyEnvelope}, nil) {
			if queue, _, ok := parseEnvelopeKey(d.key); ok {
				if mail, err := d.envelope(queue); err == nil {
					r.found.add(mail.Envelope)
				}
			}
			if err := ctx.Err(); err != nil {
				return err
			}
		}
		for d := range snapshot.documents([]byte{keyHistory}, nil) {
			r.historyError += int64(len(d.raw))
			if _, err := d.content(); err == nil {
				r.found.sequence = max(r.found.sequence, binary.BigEndian.Uint64(d.key[1:]))
			}
		}
		return ctx.Err()
	})
}

// groupNames returns the groups that have mail, or are thought to.
func (s *Store) groupNames(found *tally) []groupName {
	names := slices.Collect(maps.Keys(found.groups))
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		for group := range q.groups {
			if name := (groupName{q.name, group}); found.groups[name] == nil {
				names = append(names, name)
			}
		}
	}
	return names
}

func (w *write) replaceCounters(r *recount, names []groupName) {
	s := w.store
	for _, name := range names {
		c := r.of(name)
		s.mu.Lock()
		if g := s.findGroup(name.queue, name.group); g != nil {
			c.lastError = g.counters.lastError
		}
		s.mu.Unlock()
		w.counters[name] = c
		w.declare(name.queue)
	}
	w.then = func() {
		for _, name := range names {
			g := s.queue(name.queue).group(name.group)
			g.leased = 0
			s.resetFrontiers(g)
		}
		for _, mail := range s.leases {
			if w.counters[groupName{mail.Queue, mail.Group}] != nil {
				g := s.findGroup(mail.Queue, mail.Group)
				g.leased++
				g.lane(laneKeyOf(mail.Lane())).unread--
			}
		}
	}
}

func (s *Store) resetExpiry() {
	for _, q := range s.queues {
		q.expiry = frontier{}
		for _, g := range q.groups {
			q.expiry.unread += g.counters.expiring
		}
	}
	for _, mail := range s.leases {
		if _, ok := byExpiry.entry(mail.Envelope); ok {
			s.queue(mail.Queue).expiry.unread--
		}
	}
	s.announce(nil, 1) // long past: the watcher will look
}
