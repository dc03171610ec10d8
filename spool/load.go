package spool

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"example.com/mailqueued/mailqueue"
)

// load builds the state in memory from the counters. It returns the uploads that
// the last process left unfinished.
func (s *Store) load() (abandoned []mailqueue.ID, err error) {
	err = s.locked(func(r reader) error {
		if err := s.loadMeta(r); err != nil {
			return err
		}
		for item := range r.items([]byte{keyQueue}, nil) {
			s.queue(namesIn(item.Key())[0])
		}
		for d := range r.documents([]byte{keyGroup}, nil) {
			if err := s.loadGroup(d); err != nil {
				return err
			}
		}
		for item := range r.items([]byte{keyUpload}, nil) {
			sequence := binary.BigEndian.Uint64(item.Key()[1:])
			chunks, err := item.ValueCopy(nil)
			if err != nil {
				return err
			}
			n, _ := binary.Uvarint(chunks)
			s.uploads[sequence] = int(n)
			abandoned = append(abandoned, mailqueue.NewID(sequence, 0))
		}
		return nil
	})
	return abandoned, err
}

func (s *Store) loadMeta(r reader) error {
	d, err := r.document([]byte{keyMeta})
	if err == nil {
		var data []byte
		if data, err = d.content(); err == nil {
			s.meta, err = decodeMeta(data)
		}
	}
	if err != nil && !errors.Is(err, mailqueue.ErrNotFound) {
		return err
	}
	// Starting from the clock keeps a spool that was made anew, or restored from a
	// backup, from giving out IDs that are already in logs and headers.
	const perSecond = 1 << 12
	epoch := time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)
	s.sequence.Store(max(s.meta.sequence, uint64(max(s.Now().Sub(epoch)/time.Second, 0))*perSecond))
	return nil
}

func (s *Store) loadGroup(d *document) error {
	names := namesIn(d.key)
	data, err := d.content()
	if err != nil {
		return err
	}
	c, err := decodeCounters(data)
	if err != nil || len(names) != 2 {
		return fmt.Errorf("the counters %q: %w", d.key, mailqueue.ErrDamaged)
	}
	g := s.queue(names[0]).group(names[1])
	g.setCounters(c)
	for _, l := range c.lanes {
		g.lane(l.laneKey).frontier = frontier{next: entry{rank: l.floor}, unread: l.mails}
	}
	g.due = frontier{next: entry{rank: c.dueFloor}, unread: c.scheduled}
	g.age.unread = c.aged
	g.queue.expiry.unread += c.expiring
	s.schedule(g, c.dueFloor)
	return nil
}

// namesIn returns the names of a key that holds nothing else.
func namesIn(k []byte) (names []string) {
	for name := range bytes.SplitSeq(bytes.TrimSuffix(k[1:], []byte{0}), []byte{0}) {
		names = append(names, string(name))
	}
	return names
}
