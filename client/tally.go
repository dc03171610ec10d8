package client

import (
	"sync"
	"time"
)

// A tally has the leases of one connection that callers hold. [Lease.AckThrough] acks
// from it, since the daemon's cumulative ack would also take mail that no caller has seen.
type tally struct {
	leaseTime time.Duration

	mu    sync.Mutex
	count int64
	held  map[*Lease]*time.Timer // a timer forgets a lease that lapses
}

// giveOut enters a lease in its tally, on its way to a caller.
func (l *Lease) giveOut() *Lease {
	t := l.tally
	t.mu.Lock()
	t.count++
	l.number, t.held[l] = t.count, nil
	t.mu.Unlock()
	if t.leaseTime > 0 {
		t.forgetAfter(l, t.leaseTime)
	}
	return l
}

func (t *tally) forgetAfter(l *Lease, d time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if timer, held := t.held[l]; timer != nil {
		timer.Reset(d)
	} else if held {
		t.held[l] = time.AfterFunc(d, func() { t.forget(l) })
	}
}

func (t *tally) forget(l *Lease) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if timer := t.held[l]; timer != nil {
		timer.Stop()
	}
	delete(t.held, l)
}

func (t *tally) before(l *Lease) (earlier []*Lease) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for other := range t.held {
		if other.number < l.number {
			earlier = append(earlier, other)
		}
	}
	return earlier
}
