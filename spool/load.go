package spool

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"time"

	"example.com/mailqueued/mailqueue"
)

// load builds the state in memory from the counters, and notes whether they need a repair.
func (s *Store) load() error {
	return s.locked(func(r reader) (err error) {
		s.meta, err = r.meta()
		sound := err == nil && !s.folder.Has(repairFile)
		s.startSequence()
		for item := range r.Items([]byte{keyQueue}, nil) {
			s.queue(namesIn(item.Key)[0])
		}
		var mails int64
		for d := range r.documents([]byte{keyGroup}, nil) {
			name, c, err := d.counters()
			if sound = sound && err == nil; err == nil {
				g := s.queue(name.queue).group(name.group)
				g.setCounters(c)
				s.resetFrontiers(g)
				g.queue.expiry.unread += c.expiring
				mails += c.totals().Size()
			}
		}
		s.damaged.Store(!sound || mails != s.meta.mails)
		return s.loadUploads(r)
	})
}

func (r reader) meta() (meta, error) {
	d, err := r.document([]byte{keyMeta})
	switch {
	case err == nil:
		return d.meta()
	case r.isNew():
		return meta{}, nil
	}
	return meta{}, fmt.Errorf("the spool's own record is missing: %w", mailqueue.ErrDamaged)
}

func (d *document) meta() (meta, error) {
	data, err := d.content()
	if err != nil {
		return meta{}, err
	}
	return decodeMeta(data)
}

func (d *document) counters() (groupName, counters, error) {
	data, err := d.content()
	if err != nil {
		return groupName{}, counters{}, err
	}
	c, err := decodeCounters(data)
	if names := namesIn(d.key); err == nil && len(names) == 2 {
		return groupName{names[0], names[1]}, c, nil
	}
	return groupName{}, counters{}, fmt.Errorf("the counters %q: %w", d.key, mailqueue.ErrDamaged)
}

// startSequence starts from the clock, which keeps a spool that was made anew, or
// restored from a backup, from giving out IDs that are already in logs and headers.
func (s *Store) startSequence() {
	const perSecond = 1 << 12
	epoch := time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)
	s.raiseSequence(max(s.meta.sequence, uint64(max(s.Now().Sub(epoch)/time.Second, 0))*perSecond))
}

func (s *Store) raiseSequence(least uint64) {
	for old := s.sequence.Load(); old < least && !s.sequence.CompareAndSwap(old, least); {
		old = s.sequence.Load()
	}
}

// loadUploads finds the bodies that the last process left unfinished.
func (s *Store) loadUploads(r reader) error {
	for item := range r.Items([]byte{keyUpload}, nil) {
		if len(item.Key) != len(sequenceKey(keyUpload, 0)) {
			continue
		}
		sequence := binary.BigEndian.Uint64(item.Key[1:])
		chunks, err := item.AppendValue(nil)
		if err != nil {
			return err
		}
		const most = 1 << 13 // of a damaged count; the sweep takes the rest
		n, _ := binary.Uvarint(chunks)
		s.uploads[sequence] = int(min(max(n, 1), most))
		s.abandoned = append(s.abandoned, mailqueue.MakeID(sequence, 0))
	}
	return nil
}

// resetFrontiers has the group's ranges read anew, as its counters describe them. None of its mail is leased.
func (s *Store) resetFrontiers(g *group) {
	for _, l := range g.lanes {
		s.remembered -= len(l.known)
		l.frontier = frontier{}
	}
	c := &g.counters
	for _, l := range c.lanes {
		g.lane(l.laneKey).frontier = frontier{next: entry{rank: l.floor}, unread: l.mails}
	}
	g.due = frontier{next: entry{rank: c.dueFloor}, unread: c.scheduled}
	g.age = frontier{unread: c.aged}
	s.schedule(g, c.dueFloor)
}

// namesIn returns the names of a key that holds nothing else.
func namesIn(k []byte) (names []string) {
	for name := range bytes.SplitSeq(bytes.TrimSuffix(k[1:], []byte{0}), []byte{0}) {
		names = append(names, string(name))
	}
	return names
}
