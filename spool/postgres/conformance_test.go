package postgres

import (
	"log/slog"
	"testing"
	"time"

	"example.com/mailqueued/mailqueue"
	"example.com/mailqueued/spool/storetest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) storetest.Site {
		t.Parallel()
		url := newSpool(t)
		var store *Store
		var shift time.Duration
		return storetest.Site{
			Open: func() (_ mailqueue.Store, err error) {
				if store, err = Open(t.Context(), url, Options{Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}); err != nil {
					return nil, err
				}
				store.clock.shift.Store(shift.Microseconds())
				return store, nil
			},
			Advance: func(d time.Duration) {
				shift += d
				store.clock.shift.Store(shift.Microseconds())
			},
		}
	})
}
