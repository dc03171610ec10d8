package mailqueue_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/mailqueued/mailqueue"
)

// An absentStore fails its background work while away is set.
type absentStore struct {
	mailqueue.Store
	away atomic.Bool
}

var errAbsent = errors.New("the store is away")

func (s *absentStore) Claim(ctx context.Context, queue string, wants []mailqueue.Want) ([]mailqueue.Claimed, error) {
	if s.away.Load() {
		return nil, errAbsent
	}
	return s.Store.Claim(ctx, queue, wants)
}

func (s *absentStore) Promote(ctx context.Context, limit int) (mailqueue.Promotion, error) {
	if s.away.Load() {
		return mailqueue.Promotion{}, errAbsent
	}
	return s.Store.Promote(ctx, limit)
}

type absenceCounter struct{ atomic.Int64 }

func (c *absenceCounter) Write(line []byte) (int, error) {
	c.Add(int64(strings.Count(string(line), errAbsent.Error())))
	return len(line), nil
}

func TestOutageIsLoggedOnceAMinute(t *testing.T) {
	var store absentStore
	var lines absenceCounter
	run(t, mailqueue.Config{}, func(b *bench) {
		b.config.Logger = slog.New(slog.NewTextHandler(&lines, nil))
		b.wrap = func(s mailqueue.Store) mailqueue.Store { store.Store = s; return &store }
		b.restart()
		b.add(mail{}, "ready")
		b.add(mail{Delay: time.Second}, "due")
		store.away.Store(true)
		consumer := must(b.q.Consumer(options{}))
		received := make(chan error)
		go func() {
			_, err := consumer.Receive(b.ctx)
			received <- err
		}()

		b.pass(50 * time.Second)
		b.equal(lines.Load(), int64(2)) // of the claim and of the promotion
		b.pass(time.Minute)
		b.equal(lines.Load(), int64(4))
		store.away.Store(false)
		b.ok(<-received)
	})
}
