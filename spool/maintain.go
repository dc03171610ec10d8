package spool

import (
	"context"
	"errors"
	"time"

	"github.com/dgraph-io/badger/v4"

	"example.com/mailqueued/mailqueue"
)

// maintain drops the uploads that the last process abandoned, and then keeps the
// history within its caps and the value log free of garbage.
func (s *Store) maintain(ctx context.Context, abandoned []mailqueue.ID) {
	const interval = time.Minute
	for _, id := range abandoned {
		s.Commit(ctx, []*mailqueue.Batch{{Discards: []mailqueue.ID{id}}}) // if it fails, the next start finds it again
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-s.tidyUp:
		}
		if err := s.tidy(ctx); err != nil && ctx.Err() == nil {
			s.options.Logger.Error("cannot tidy the spool", "error", err)
		}
	}
}

func (s *Store) wakeMaintenance() {
	select {
	case s.tidyUp <- struct{}{}:
	default:
	}
}

func (s *Store) tidy(ctx context.Context) (err error) {
	for more := true; more && ctx.Err() == nil; {
		if more, err = s.trimHistory(); err != nil {
			return err
		}
	}
	for err == nil && ctx.Err() == nil {
		err = s.db.RunValueLogGC(0.5)
	}
	if errors.Is(err, badger.ErrNoRewrite) {
		return nil
	}
	return err
}
