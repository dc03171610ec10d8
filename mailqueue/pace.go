package mailqueue

import (
	"sync"
	"time"

	"example.com/mailqueued/scheduler"
)

// catchUp is how far a fast pace may make up for a timer that fired late.
const catchUp = 10 * time.Millisecond

// A pace spaces mails evenly, by the monotonic clock. The zero value is no limit.
type pace struct {
	interval time.Duration
	next     time.Time
}

func intervalOf(perSecond float64) time.Duration {
	if perSecond <= 0 {
		return 0
	}
	return time.Duration(min(float64(time.Second)/perSecond, float64(scheduler.Forever/2)))
}

// wait returns the time until the next mail may go, which is 0 if it may now.
func (p *pace) wait() time.Duration {
	if p.interval == 0 {
		return 0
	}
	return max(time.Until(p.next), 0)
}

// take records that a mail went.
func (p *pace) take() {
	if p.interval == 0 {
		return
	}
	from := time.Now()
	if from.Sub(p.next) < catchUp {
		from = p.next
	}
	p.next = from.Add(p.interval)
}

// An alarm is a timer whose function runs under a lock, and never after it has
// been stopped or set anew. Its methods are called under that lock.
type alarm struct{ timer *time.Timer }

func (a *alarm) set(lock sync.Locker, after time.Duration, ring func()) {
	a.stop()
	var timer *time.Timer
	timer = time.AfterFunc(after, func() {
		lock.Lock()
		defer lock.Unlock()
		if a.timer == timer {
			a.timer = nil
			ring()
		}
	})
	a.timer = timer
}

func (a *alarm) isSet() bool { return a.timer != nil }

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}
