package spool

import (
	"slices"

	"example.com/mailqueued/internal/heap"
	"example.com/mailqueued/mailqueue"
)

// How many entries frontiers remember. Ready lanes share a budget, beyond which
// each keeps to the small size.
const (
	smallFrontier  = 2
	readyFrontier  = 1024
	frontierBudget = 64 << 10
	// These take entries that arrive before the frontier's end, such as released mail.
	mostReady = 4096
	mostOther = 32
)

// A queue is the state in memory of one queue.
type queue struct {
	name   string
	counts mailqueue.Counts
	groups map[string]*group // those with mail
	expiry frontier
}

// A group is the state in memory of one group.
type group struct {
	queue    *queue
	name     string
	counters counters
	leased   int64
	writes   uint32
	lanes    []*lane
	due, age frontier

	// While it has scheduled mail, the group is in the store's heap, by the time
	// at which to look at that mail.
	wakeAt int64
	turn   uint64
	place  heap.Place
}

type lane struct {
	laneKey
	frontier
}

func (g *group) Place() *heap.Place { return &g.place }

func (g *group) Before(other *group) bool {
	return g.wakeAt < other.wakeAt || g.wakeAt == other.wakeAt && g.turn < other.turn
}

// stored is an envelope with the number of pieces that it has on disk.
type stored struct {
	*mailqueue.Envelope
	pieces int
}

func (s *Store) queue(name string) *queue {
	q := s.queues[name]
	if q == nil {
		q = &queue{name: name, groups: map[string]*group{}}
		s.queues[name] = q
	}
	return q
}

func (q *queue) group(name string) *group {
	g := q.groups[name]
	if g == nil {
		g = &group{queue: q, name: name}
		q.groups[name] = g
	}
	return g
}

// findGroup returns nil for a group without mail.
func (s *Store) findGroup(queue, name string) *group {
	if q := s.queues[queue]; q != nil {
		return q.groups[name]
	}
	return nil
}

func (g *group) lane(k laneKey) *lane {
	i := slices.IndexFunc(g.lanes, func(l *lane) bool { return l.laneKey == k })
	if i < 0 {
		i, g.lanes = len(g.lanes), append(g.lanes, &lane{laneKey: k})
	}
	return g.lanes[i]
}

func (g *group) span(x index, k laneKey) span {
	sp := span{index: x, group: g, lane: k}
	switch x {
	case byReadiness:
		sp.frontier = &g.lane(k).frontier
	case byDue:
		sp.frontier = &g.due
	case byExpiry:
		sp.frontier = &g.queue.expiry
	case byAge:
		sp.frontier = &g.age
	}
	return sp
}

func (g *group) counts() mailqueue.Counts {
	counts := g.counters.totals()
	counts.Ready, counts.Leased = counts.Ready-g.leased, g.leased
	return counts
}

func (g *group) setCounters(c counters) {
	before, after, sum := g.counters.totals(), c.totals(), &g.queue.counts
	g.counters = c
	sum.Ready += after.Ready - before.Ready
	sum.Scheduled += after.Scheduled - before.Scheduled
	sum.Held += after.Held - before.Held
	sum.Bytes += after.Bytes - before.Bytes
}

func (g *group) countLeased(n int64) {
	g.leased += n
	g.queue.counts.Leased += n
	g.queue.counts.Ready -= n
}

// leave takes a mail out of the state in memory, apart from the counters.
func (s *Store) leave(g *group, e *mailqueue.Envelope) {
	leased := e.State == mailqueue.Leased
	for _, x := range indexes {
		if entry, ok := x.entry(e); ok && (!leased || !x.hidesLeased()) {
			s.forget(g.span(x, laneKeyOf(e.Lane())), entry)
		}
	}
	if leased {
		delete(s.leases, e.ID)
		g.countLeased(-1)
	}
	s.cache.remove(e.ID)
}

func (s *Store) forget(sp span, e entry) {
	before := len(sp.known)
	if sp.remove(e); sp.index == byReadiness {
		s.remembered += len(sp.known) - before
	}
}

// enter is the inverse of leave. body is the whole body, or nil.
func (s *Store) enter(g *group, mail stored, body []byte) {
	e := mail.Envelope
	leased := e.State == mailqueue.Leased
	for _, x := range indexes {
		entry, ok := x.entry(e)
		switch {
		case !ok || leased && x.hidesLeased():
		case x == byReadiness:
			if s.addReady(g.lane(laneKeyOf(e.Lane())), entry) && e.Queue != mailqueue.TrashQueue {
				s.cache.put(mail, body)
			}
		default:
			g.span(x, laneKey{}).add(entry, smallFrontier, mostOther)
		}
	}
	if leased {
		s.leases[e.ID] = mail
		g.countLeased(1)
	}
	if due, ok := byDue.entry(e); ok && (!g.place.Inside() || due.rank < g.wakeAt) {
		s.schedule(g, due.rank)
	}
}

// addReady reports whether the mail is near the head of its lane.
func (s *Store) addReady(l *lane, e entry) bool {
	room, before := readyFrontier, len(l.known)
	if s.remembered >= frontierBudget {
		room = smallFrontier
	}
	known := l.add(e, room, mostReady)
	s.remembered += len(l.known) - before
	return known
}

func (s *Store) schedule(g *group, wakeAt int64) {
	s.turns++
	g.wakeAt, g.turn = wakeAt, s.turns
	s.due.Set(g, g.due.len() > 0)
}
