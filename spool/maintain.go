package spool

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"example.com/mailqueued/internal/pause"
	"example.com/mailqueued/mailqueue"
)

// upkeep is what the store's background work shares with the rest of it.
type upkeep struct {
	freed   atomic.Int64 // bytes of the bodies removed from Badger since the start
	written atomic.Bool  // files have changed since they were counted
	damaged atomic.Bool  // a repair is due

	journalAllocated atomic.Bool

	checking       chan struct{} // held by a check or a sweep
	collecting     int64         // the size of the value log that is being collected
	compacting     sync.Mutex    // has the threads of a compaction ask for room in turn
	compactionHeld atomic.Bool
}

// watchDisk keeps Health true while nothing is written, and takes back the room
// that was given up. It is apart from maintain, whose steps can take long.
func (s *Store) watchDisk(ctx context.Context) {
	for pause.For(ctx, time.Second) && s.fault() == nil {
		s.room.look(0)
		if s.written.Swap(false) {
			if found, err := listFiles(s.folder); err == nil {
				s.measureTree(found)
			}
		}
		s.allocateJournal()
		if s.transacting.TryLock() {
			s.allocateLogs()
			s.transacting.Unlock()
		}
		s.room.loadBallast()
	}
}

// A chore is a step of maintenance. However often it is due, it takes at most a fifth of the time.
type chore struct {
	trouble string
	every   time.Duration
	do      func(context.Context) error
	next    time.Time
}

func (s *Store) maintain(ctx context.Context) {
	const tick = 2 * time.Second
	sweep := &chore{trouble: "sweeping bodies without mail", every: time.Hour, do: s.sweep, next: time.Now().Add(time.Minute)}
	history := &chore{trouble: "trimming the history", every: time.Minute, do: s.tidyHistory, next: time.Now().Add(time.Minute)}
	chores := []*chore{
		{trouble: "repairing", do: s.healIfDamaged},
		{trouble: "dropping unfinished bodies", do: s.dropAbandoned},
		history,
		sweep,
		{trouble: "giving disk space back", every: tick / 2, do: s.newReclaimer().step},
	}
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for s.fault() == nil {
		for _, c := range chores {
			s.doIfDue(ctx, c)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-s.tidyUp:
			history.next = time.Time{}
		}
	}
}

func (s *Store) doIfDue(ctx context.Context, c *chore) {
	start := time.Now()
	if start.Before(c.next) || ctx.Err() != nil {
		return
	}
	// A shortage and a failure have been reported where they arose.
	if err := c.do(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, mailqueue.ErrNoSpace) && s.fault() == nil {
		s.options.Logger.Error("a step of the spool's maintenance failed", "step", c.trouble, "error", err)
	}
	const longestRest = 20 * time.Second
	c.next = time.Now().Add(max(c.every, min(4*time.Since(start), longestRest)))
}

func (s *Store) tidyHistory(ctx context.Context) (err error) {
	for more := true; more && err == nil && ctx.Err() == nil; {
		more, err = s.trimHistory()
	}
	return err
}

// abandon leaves to maintenance the uploads whose discarding has failed.
func (s *Store) abandon(uploads []mailqueue.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abandoned = append(s.abandoned, uploads...)
}

func (s *Store) dropAbandoned(ctx context.Context) (err error) {
	s.mu.Lock()
	uploads := s.abandoned
	s.abandoned = nil
	s.mu.Unlock()
	for _, id := range uploads {
		batch := &mailqueue.Batch{Discards: []mailqueue.ID{id}}
		s.Commit(ctx, []*mailqueue.Batch{batch})
		err = batch.Err
	}
	return err
}

// reportDamage has the spool repaired in the background.
func (s *Store) reportDamage(what string, args ...any) {
	s.options.Logger.Error("the spool is damaged", append([]any{"what", what}, args...)...)
	s.damaged.Store(true)
	pause.Nudge(s.tidyUp)
}

func (s *Store) healIfDamaged(ctx context.Context) error {
	if !s.damaged.Load() {
		return nil
	}
	return s.heal(ctx)
}

// heal is a repair that reads no bodies, and reports to the log.
func (s *Store) heal(ctx context.Context) error {
	s.options.Logger.Warn("checking the spool's envelopes, indexes and counters")
	c := &checker{Store: s, repair: true, report: func(problem string) {
		s.options.Logger.Error("found damage in the spool", "problem", problem)
	}}
	if err := c.run(ctx); err != nil {
		return err
	}
	s.options.Logger.Warn("checked the spool", "mails", c.totals.Mails, "problems", c.totals.Problems, "repaired", c.totals.Repaired)
	return nil
}
