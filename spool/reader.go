package spool

import (
	"bytes"
	"errors"
	"iter"
	"maps"
	"slices"

	"github.com/dgraph-io/badger/v4"

	"example.com/mailqueued/mailqueue"
)

// A reader reads the spool as it was at one timestamp.
type reader struct {
	*badger.Txn
	trace func(key []byte) // nil outside tests
}

func (s *Store) newReader(at uint64, update bool) reader {
	return reader{s.db.NewTransactionAt(at, update), s.options.traceReads}
}

func (r reader) touch(k []byte) {
	if r.trace != nil {
		r.trace(k)
	}
}

// locked runs read under mu, on the data that the state in memory matches.
func (s *Store) locked(read func(reader) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.readable(); err != nil {
		return err
	}
	r := s.newReader(s.visible, false)
	defer r.Discard()
	return read(r)
}

// view runs read on a snapshot, without the lock. Compaction keeps what the snapshot needs.
func (s *Store) view(read func(reader) error) error {
	s.mu.Lock()
	if err := s.readable(); err != nil {
		s.mu.Unlock()
		return err
	}
	at := s.visible
	s.readers[at]++
	s.workers.Add(1)
	s.mu.Unlock()

	r := s.newReader(at, false)
	defer func() {
		r.Discard()
		s.mu.Lock()
		if s.readers[at]--; s.readers[at] == 0 {
			delete(s.readers, at)
		}
		s.mu.Unlock()
		s.workers.Done()
	}()
	return read(r)
}

// releaseVersions lets compaction drop what no reader can see any more.
func (s *Store) releaseVersions() {
	oldest := s.visible
	if len(s.readers) > 0 {
		oldest = slices.Min(slices.Collect(maps.Keys(s.readers)))
	}
	s.db.SetDiscardTs(oldest)
}

// value returns a copy of a key's value, or [mailqueue.ErrNotFound].
func (r reader) value(k []byte) ([]byte, error) {
	r.touch(k)
	item, err := r.Get(k)
	if errors.Is(err, badger.ErrKeyNotFound) {
		return nil, mailqueue.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	return item.ValueCopy(nil)
}

// items yields the live keys with the prefix, from the key from on. An item is
// valid until the next.
func (r reader) items(prefix, from []byte) iter.Seq[*badger.Item] {
	return func(yield func(*badger.Item) bool) {
		// Without AllVersions, the iterator would read ahead through every deleted
		// key behind the one that is wanted.
		it := r.NewIterator(badger.IteratorOptions{Prefix: prefix, AllVersions: true})
		defer it.Close()
		var last []byte
		for it.Seek(from); it.Valid(); it.Next() {
			item := it.Item()
			r.touch(item.Key())
			if bytes.Equal(item.Key(), last) {
				continue
			}
			if last = append(last[:0], item.Key()...); !item.IsDeletedOrExpired() && !yield(item) {
				return
			}
		}
	}
}
