package mailqueue

import (
	"slices"
	"sort"
	"time"

	"example.com/mailqueued/internal/heap"
	"example.com/mailqueued/scheduler"
)

// A Hop is where a consumer sends the mail of some groups: see
// [ConsumerOptions.Route]. Groups with the same Name share the hop's limit,
// rate and back-off. While a hop is closed, its mail costs the others nothing.
type Hop struct {
	Name string
	// Limit caps the mails that have been received and whose settling has not
	// begun. With 0, the mail waits.
	Limit int
	// Rate caps the mails a second. 0 means no cap.
	Rate float64
}

type hop struct {
	rotation *rotation
	name     string
	seats    heap.Heap[*seat]
	place    heap.Place
	turn     uint64

	limit    int
	inFlight int
	pace     pace
	paced    alarm

	// streak counts the failures since a session worked. While there are any, one
	// mail at a time goes, as a probe, and none while backedOff is set.
	streak    int
	backedOff alarm
	probeAt   time.Time // by the monotonic clock
	forget    alarm
	failure   Attempt
	failures  []int64 // as Positions; each is a try for the mail that was ready then
}

func (h *hop) Place() *heap.Place { return &h.place }

func (h *hop) Before(other *hop) bool {
	mine, theirs := h.seats.First().lane.Priority, other.seats.First().lane.Priority
	return mine > theirs || mine == theirs && h.turn < other.turn
}

// hop returns the state of the hop that a route names.
func (r *rotation) hop(route Hop) *hop {
	h := r.hops[route.Name]
	if h == nil {
		h = &hop{rotation: r, name: route.Name, turn: r.queue.nextTurn()}
		r.hops[h.name] = h
	}
	if h.seats.Len() == 0 {
		h.limit, h.pace.interval = route.Limit, intervalOf(route.Rate)
	}
	return h
}

func (h *hop) isOpen() bool {
	limit := h.limit
	if h.streak > 0 {
		limit = min(limit, 1)
	}
	return h.inFlight < limit && !h.backedOff.isSet() && !h.paced.isSet()
}

// update puts the hop into its rotation or takes it out, and forgets one that has nothing to remember.
func (h *hop) update() {
	r := h.rotation
	r.open.Set(h, h.seats.Len() > 0 && h.isOpen())
	if r.consumer != nil && h.seats.Len() == 0 && h.inFlight == 0 && h.streak == 0 && !h.paced.isSet() && r.hops[h.name] == h {
		delete(r.hops, h.name)
	}
}

// reopen is update for a hop that may have become open.
func (h *hop) reopen() {
	h.update()
	if h.place.Inside() {
		h.rotation.queue.wakeIfWanted()
	}
}

// take counts a mail out. The caller updates the hop, by updating the mail's lane.
func (h *hop) take() {
	q := h.rotation.queue
	h.inFlight++
	h.turn = q.nextTurn()
	h.pace.take()
	if wait := h.pace.wait(); wait > 0 {
		h.paced.set(&q.broker.mu, wait, h.reopen)
	}
}

func (h *hop) free() {
	h.inFlight--
	h.reopen()
}

func (h *hop) stopAlarms() {
	h.paced.stop()
	h.backedOff.stop()
	h.forget.stop()
}

// SetHopLimit changes the limit of a hop for as long as mail is ready behind it.
// After that, the limit that Route gives applies again.
func (c *Consumer) SetHopLimit(hop string, limit int) {
	c.broker.mu.Lock()
	defer c.broker.mu.Unlock()
	if h := c.hopNamed(hop); h != nil {
		h.limit = limit
		h.reopen()
	}
}

// BackOff closes a hop whose connection or session has failed, for the
// schedule's next wait, and returns when that ends. One mail at a time then goes
// as a probe, until [Consumer.Recover]. The failure counts as an attempt for all
// mail that is ready behind the hop, without a write. While the hop is closed,
// further failures change nothing. Call BackOff before settling the failed mail.
func (c *Consumer) BackOff(hop string, schedule scheduler.Schedule, failure Attempt) (until time.Time) {
	const rememberedFailures = 4096
	b := c.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	h, now := c.hopNamed(hop), b.now()
	if h == nil {
		return now
	}
	if !h.backedOff.isSet() {
		h.streak++
		h.failure = failure.clipped()
		h.failure.Time = now
		h.failures = append(h.failures[max(len(h.failures)-rememberedFailures+1, 0):], now.Add(time.Millisecond).UnixMicro())
		wait := schedule.Wait(h.streak)
		h.probeAt = time.Now().Add(wait)
		h.forget.stop()
		h.backedOff.set(&b.mu, wait, h.probe)
		h.update()
	}
	return h.nextProbe(now)
}

// probe ends the wait of a back-off.
func (h *hop) probe() {
	const memory = 2 * time.Hour // for a hop that no mail asks for any more
	h.backedOff.stop()
	h.forget.set(&h.rotation.queue.broker.mu, memory, h.recover)
	h.reopen()
}

// nextProbe returns the end of the back-off by the clock that shows now, or zero.
func (h *hop) nextProbe(now time.Time) time.Time {
	if !h.backedOff.isSet() {
		return time.Time{}
	}
	return roundUp(now.Add(time.Until(h.probeAt)))
}

// Recover ends the back-off of a hop, once a session with it has worked.
func (c *Consumer) Recover(hop string) {
	c.broker.mu.Lock()
	defer c.broker.mu.Unlock()
	if h := c.hopNamed(hop); h != nil && h.streak > 0 {
		h.recover()
	}
}

func (h *hop) recover() {
	h.streak = 0
	h.backedOff.stop()
	h.forget.stop()
	h.reopen()
}

// Reroute asks Route anew for every group. Hops that keep their name keep their back-off.
func (c *Consumer) Reroute() {
	c.broker.mu.Lock()
	defer c.broker.mu.Unlock()
	r := c.rotation
	if r == nil || c.closed {
		return
	}
	r.unseatAll()
	r.seatAll()
	for _, h := range r.hops {
		h.reopen()
	}
}

func (c *Consumer) hopNamed(name string) *hop {
	if c.rotation == nil || c.closed {
		return nil
	}
	return c.rotation.hops[name]
}

// hopOf returns the hop through which a consumer sends the group, or nil. q may be nil.
func (q *queueState) hopOf(group string) *hop {
	if r := q.routerOf(group); r != nil {
		return r.hops[r.route(group).Name]
	}
	return nil
}

func (q *queueState) routerOf(group string) *rotation {
	if q == nil {
		return nil
	}
	routers := q.rotations[1:]
	if i := slices.IndexFunc(routers, func(r *rotation) bool { return r.consumer.takes(group) }); i >= 0 {
		return routers[i]
	}
	return nil
}

// showFailures adds to e, a copy of a mail behind the hop, the failed probes that it has waited through.
func (h *hop) showFailures(e *Envelope) {
	first := sort.Search(len(h.failures), func(i int) bool { return h.failures[i] >= e.Placement.Position })
	if first == len(h.failures) && h.streak == 0 {
		return
	}
	e.Attempts += len(h.failures) - first
	e.LastAttempt = h.failure
	for i := range e.Recipients {
		e.Recipients[i].Error = h.failure.Error
	}
}
