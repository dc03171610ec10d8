package spool_test

import (
	"sync/atomic"
	"testing"
	"time"

	"example.com/mailqueued/mailqueue"
	"example.com/mailqueued/spool"
	"example.com/mailqueued/spool/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) storetest.Site {
		t.Parallel()
		dir := t.TempDir()
		var shift atomic.Int64
		options := spool.Options{Clock: func() time.Time { return time.Now().Add(time.Duration(shift.Load())) }}
		return storetest.Site{
			Open:    func() (mailqueue.Store, error) { return spool.Open(dir, options) },
			Advance: func(d time.Duration) { shift.Add(int64(d)) },
		}
	})
}
