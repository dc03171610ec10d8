package postgres

import (
	"context"
	"sync"

	"github.com/jackc/pgx/v5"

	"example.com/mailqueued/mailqueue"
)

// takeOver ends the daemons that have stopped renewing, and frees what they held.
func (s *Store) takeOver(ctx context.Context) error {
	// Their connections go first: a frozen daemon's may hold locks, in states
	// that no timeout covers. A role may end only its own.
	rows, _ := s.quick.Query(ctx, `
		DELETE FROM daemon WHERE id = ANY (ARRAY(
			SELECT id FROM daemon WHERE expires < clock_timestamp() AND id <> $1 FOR UPDATE SKIP LOCKED))
		RETURNING id, host, (SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
		                     WHERE application_name = $2::text || id AND usename = session_user)`,
		s.id, applicationPrefix)
	var id int64
	var host string
	_, err := pgx.ForEachRow(rows, []any{&id, &host, nil}, func() error {
		s.log.Warn("taking over from a daemon that has gone silent", "daemon", id, "host", host)
		return nil
	})
	if err != nil {
		return err
	}
	return s.freeOrphans(ctx)
}

// freeOrphans frees the leases and uploads of daemons that have no row.
func (s *Store) freeOrphans(ctx context.Context) error {
	const orphaned = `holder <> ALL (ARRAY(SELECT id FROM daemon))`
	if err := s.free(ctx, orphaned+` FOR UPDATE SKIP LOCKED`); err != nil {
		return err
	}
	return s.transact(ctx, s.quick, func(t *transaction) error {
		var submission int64
		t.read(`SELECT submission FROM upload WHERE `+orphaned+` FOR UPDATE SKIP LOCKED`, nil, []any{&submission}, func() error {
			t.discards = append(t.discards, submission)
			return nil
		})
		return t.fetch(ctx)
	})
}

// free makes the leased mails that meet a condition ready in their old places.
// The condition ends in a locking clause.
func (s *Store) free(ctx context.Context, condition string, args ...any) error {
	for freed := pageSize; freed == pageSize; {
		err := s.transact(ctx, s.quick, func(t *transaction) error {
			freed = 0
			t.readMails(`WHERE `+viaLeased+` AND `+condition+` LIMIT `+pageSizeSQL, args, func(old *mailqueue.Envelope) {
				ready := *old
				ready.State, ready.Placement.Lease = mailqueue.Ready, 0
				t.store(old, &ready, 0)
				freed++
			})
			return t.fetch(ctx)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// leave hands this Store's mail to the other daemons at once.
func (s *Store) leave() error {
	ctx, cancel := context.WithTimeout(context.Background(), s.patience())
	defer cancel()
	if _, err := s.durable.Exec(ctx, `DELETE FROM daemon WHERE id = $1`, s.id); err != nil {
		return err
	}
	if err := s.freeOrphans(ctx); err != nil {
		return err
	}
	return s.flushOutbox(ctx)
}

// A looseEnd is what a failed call may have left in the database, and its caller
// cannot know of or cannot remove.
type looseEnd struct {
	backend  uint32  // the server process, which may still be at work on the call
	tokens   []int64 // the leases or versions of the mails that the call would have leased
	discards []int64 // submissions that it should have discarded
}

type looseEnds struct {
	mu   sync.Mutex
	ends []looseEnd
}

func (l *looseEnds) add(ends ...looseEnd) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ends = append(l.ends, ends...)
}

func (l *looseEnds) take() []looseEnd {
	l.mu.Lock()
	defer l.mu.Unlock()
	ends := l.ends
	l.ends = nil
	return ends
}

// tieLooseEnds frees the leases of calls whose outcome is unknown, and repeats
// the discards that failed.
func (s *Store) tieLooseEnds(ctx context.Context) error {
	ends := s.loose.take()
	if len(ends) == 0 {
		return nil
	}
	var backends, tokens, discards []int64
	for _, end := range ends {
		backends = append(backends, int64(end.backend))
		tokens, discards = append(tokens, end.tokens...), append(discards, end.discards...)
	}
	var running int
	err := s.quick.QueryRow(ctx, `
		SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
		WHERE pid = ANY ($1::bigint[]) AND application_name = current_setting('application_name')`, backends).Scan(&running)
	if err == nil {
		err = s.free(ctx, `(lease = ANY ($1) OR version = ANY ($1)) FOR UPDATE`, tokens)
	}
	if err == nil {
		err = s.transact(ctx, s.quick, func(t *transaction) error {
			t.discards = discards
			return nil
		})
	}
	if err != nil || running > 0 { // one that still ran may have committed since
		s.loose.add(ends...)
	}
	return err
}
