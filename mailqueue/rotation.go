package mailqueue

import (
	"math"
	"slices"

	"example.com/mailqueued/internal/heap"
)

// A rotation finds the lane that goes next, in two steps: the open hops take
// turns, and so do the lanes behind each. Closing a hop takes all its lanes out
// at once, however many they are.
type rotation struct {
	queue    *queueState
	consumer *Consumer // nil in the shared rotation, which has one hop without limit
	hops     map[string]*hop
	open     heap.Heap[*hop]
}

// A seat is a lane's place behind a hop.
type seat struct {
	lane  *lane
	hop   *hop
	place heap.Place
}

func (s *seat) Before(other *seat) bool { return s.lane.before(other.lane) }
func (s *seat) Place() *heap.Place      { return &s.place }

func (s *seat) set(inside bool) {
	s.hop.seats.Set(s, inside)
	s.hop.update()
}

func newRotation(q *queueState, c *Consumer) *rotation {
	return &rotation{queue: q, consumer: c, hops: map[string]*hop{}}
}

func (r *rotation) route(group string) Hop {
	if r.consumer == nil {
		return Hop{Limit: math.MaxInt}
	}
	return r.consumer.options.Route(group)
}

func (r *rotation) seat(l *lane) {
	if r.consumer != nil && !r.consumer.takes(l.Group) {
		return
	}
	s := &seat{lane: l, hop: r.hop(r.route(l.Group))}
	l.seats = append(l.seats, s)
	s.set(true)
}

// seatAll seats every lane that can go.
func (r *rotation) seatAll() {
	for _, g := range r.queue.groups {
		for _, l := range g.lanes {
			if l.seats != nil {
				r.seat(l)
			}
		}
	}
}

func (r *rotation) unseatAll() {
	for _, h := range r.hops {
		r.open.Set(h, false)
		for h.seats.Len() > 0 {
			s := h.seats.Pop()
			s.lane.seats = slices.DeleteFunc(s.lane.seats, func(other *seat) bool { return other == s })
		}
	}
}

// first returns the seat that goes next, or nil. It passes over the lanes of
// groups that c skips, which costs by their number and not by their mail.
func (r *rotation) first(c *Consumer) *seat {
	h := r.open.First()
	if h == nil {
		return nil
	}
	var skipped []*seat
	s := h.seats.First()
	for ; s != nil && !c.takes(s.lane.Group); s = h.seats.First() {
		skipped = append(skipped, h.seats.Pop())
	}
	for _, s := range skipped {
		h.seats.Set(s, true)
	}
	return s
}

// next returns the lane that c should be given a mail of, and the hop, if c has routes.
func (c *Consumer) next() (*lane, *hop) {
	for {
		l, h := c.best()
		if l == nil || l.group.passesThrottle() {
			return l, h
		}
	}
}

func (c *Consumer) best() (best *lane, via *hop) {
	q := c.queue
	consider := func(g *group) {
		for _, l := range g.lanes {
			if l.canGo() && (best == nil || l.before(best)) {
				best = l
			}
		}
	}
	switch {
	case c.rotation != nil:
		if s := c.rotation.first(c); s != nil {
			return s.lane, s.hop
		}
		return nil, nil
	case len(c.only) > 0:
		for name := range c.only {
			if g := q.groups[name]; g != nil && g.owner == nil && c.takes(name) {
				consider(g)
			}
		}
	default:
		if s := q.rotations[0].first(c); s != nil {
			best = s.lane
		}
	}
	// More of an ordered group goes only to a receive that is waiting for it.
	// Prefetched, or in a second handler, it could overtake a retry.
	if c.handlers == 0 && !c.options.Serial && c.credit.awaited() {
		for g := range c.owned {
			consider(g)
		}
	}
	return best, nil
}
