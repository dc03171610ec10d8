package spool

import (
	"errors"
	"fmt"

	"example.com/mailqueued/spool/internal/journal"
	"example.com/mailqueued/spool/internal/overlay"
)

// recentMemory ends a generation of the journal early, if few of its changes cancel out.
const recentMemory = 8 * mib

// errTooBig is that of a write which does not fit one record of the journal.
var errTooBig = errors.New("the write is too large")

// commit makes a write durable, unless the disk has no room for it.
func (s *Store) commit(w *write) error {
	const mostUnsynced = 64 << 10
	length := w.staged.Length()
	if !s.journal.Fits(length, s.room.journalSize) || s.recent.Memory() >= recentMemory {
		if err := s.seal(); err != nil {
			return err
		}
	}
	if !s.journalAllocated.Load() {
		if err := s.room.make(int64(length)+slack, 0); err != nil {
			return err
		}
	}
	if s.journal.Add(w.staged.AppendRecord) > mostUnsynced || !w.repeatable {
		s.syncJournal()
	}
	s.recount.follow(w.moves)
	return s.fault()
}

func (s *Store) syncJournal() {
	if err := s.journal.Sync(); err != nil {
		s.fail(err)
	}
}

// seal starts the journal's next generation, and leaves the changes of this one to a checkpoint.
// The next takes the file of the last, so that one's checkpoint has to end first. The caller is the writer.
func (s *Store) seal() error {
	if err := s.checkpoint(); err != nil || s.journal.IsEmpty() {
		return err
	}
	if s.syncJournal(); s.fault() != nil {
		return s.fault()
	}
	s.mu.Lock()
	s.sealed, s.recent = &generation{number: s.journal.Generation(), changes: s.recent}, new(overlay.Layer)
	s.mu.Unlock()
	s.journal.Start(s.journal.Generation() + 1)
	signal(s.checkpointDue)
	return nil
}

func (s *Store) allocateJournal() {
	if !s.journalAllocated.Load() {
		allocate := func(name string) bool { return s.room.allocate(name, s.room.journalSize, slack) }
		s.journalAllocated.Store(allocate(journal.Files[0]) && allocate(journal.Files[1]))
	}
}

// replay brings back the two generations that may follow Badger's last checkpoint,
// as they were. It writes nothing, so it takes little time and no room.
func (s *Store) replay() error {
	done, sound := s.lastCheckpoint()
	switch newest, whole := s.journal.Found(); {
	case newest > done+2: // Badger has lost a checkpoint
		done, sound = newest-2, false
	case newest < done || newest > 0 && !whole:
		sound = false
	}
	s.checkpointed = done
	older, newer := new(overlay.Layer), new(overlay.Layer)
	for i, layer := range []*overlay.Layer{older, newer} {
		damaged, err := s.journal.Replay(done+1+uint64(i), layer.ApplyRecord)
		if err != nil {
			return fmt.Errorf("replaying the journal: %w", err)
		}
		sound = sound && !damaged
	}
	switch s.recent = newer; {
	case older.Len() == 0 && newer.Len() == 0:
		s.journal.Start(done + 1)
	default:
		// Some of the older one may be in Badger, so it can take no more changes.
		s.sealed, sound = &generation{number: done + 1, changes: older}, sound && older.Len() > 0
		signal(s.checkpointDue)
	}
	if sound {
		return nil
	}
	s.options.Logger.Error("the journal is damaged, or does not follow on from the last checkpoint; changes may be lost")
	return s.mark(repairFile)
}
