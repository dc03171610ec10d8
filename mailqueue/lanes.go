package mailqueue

import (
	"cmp"
	"slices"
)

// queueState is what the broker keeps in memory about a queue: its counters,
// its consumers, and the lanes that have ready mail. Nothing in it is per
// waiting mail.
type queueState struct {
	broker *Broker
	name   string
	policy *Policy
	counts Counts
	room   room

	groups map[string]*group // those with ready mail or an owner
	turns  uint64
	// rotations[0] serves every consumer without a Route; the rest one consumer each.
	rotations []*rotation
	consumers []*Consumer // the one that has waited longest for a mail is first
	dispatcher
}

// A group is the ready mail of one group.
type group struct {
	queue *queueState
	name  string
	lanes []*lane

	// In an ordered queue, owner has holds mails of the group.
	owner *Consumer
	holds int

	paused   bool
	throttle *throttle
	parked   bool // waiting for its throttle
}

type lane struct {
	Lane
	group *group
	ready int64 // as last heard, less what the dispatcher is claiming
	news  uint64
	turn  uint64 // the lowest goes first
	seats []*seat
}

// before orders lanes: by priority, and then in turn.
func (l *lane) before(other *lane) bool {
	return l.Priority > other.Priority || l.Priority == other.Priority && l.turn < other.turn
}

// queue returns the state of the named queue, and makes it if need be.
func (b *Broker) queue(name string) *queueState {
	q := b.queues[name]
	if q == nil {
		q = &queueState{broker: b, name: name, policy: b.matchPolicy(name), groups: map[string]*group{}}
		q.rotations = []*rotation{newRotation(q, nil)}
		q.wakeUp = make(chan struct{}, 1)
		b.queues[name] = q
	}
	return q
}

func (b *Broker) hearLanes(news []LaneNews) {
	// Lanes that join together start with the older head.
	slices.SortFunc(news, func(x, y LaneNews) int { return cmp.Compare(x.Head, y.Head) })
	for _, n := range news {
		if n.Queue != TrashQueue {
			b.queue(n.Queue).hearLane(n)
		}
	}
}

func (q *queueState) hearLane(news LaneNews) {
	g := q.groups[news.Lane.Group]
	if g == nil {
		if news.Ready == 0 {
			return
		}
		g = &group{queue: q, name: news.Lane.Group}
		g.applyRules()
		q.groups[g.name] = g
	}
	var l *lane
	if i := slices.IndexFunc(g.lanes, func(l *lane) bool { return l.Lane == news.Lane }); i >= 0 {
		l = g.lanes[i]
	} else {
		l = &lane{Lane: news.Lane, group: g, turn: q.nextTurn()}
		g.lanes = append(g.lanes, l)
	}
	grew := news.Ready > l.ready
	l.ready = news.Ready
	l.news++
	l.update()
	l.dropIfEmpty()
	if grew {
		q.wakeIfWanted()
	}
}

func (q *queueState) nextTurn() uint64 {
	q.turns++
	return q.turns
}

// dropIfEmpty forgets a lane without mail, and then a group without lanes or owner.
func (l *lane) dropIfEmpty() {
	if l.ready <= 0 {
		l.group.lanes = slices.DeleteFunc(l.group.lanes, func(other *lane) bool { return other == l })
		l.group.dropIfEmpty()
	}
}

func (g *group) dropIfEmpty() {
	if len(g.lanes) == 0 && g.owner == nil && g.queue.groups[g.name] == g {
		delete(g.queue.groups, g.name)
	}
}

// canGo reports whether the lane has mail that no rule keeps back.
func (l *lane) canGo() bool { return l.ready > 0 && !l.group.paused && !l.group.parked }

// update seats the lane in the rotations, moves it there, or takes it out. A
// lane that cannot go is in none, so that it costs a dequeue nothing.
func (l *lane) update() {
	switch {
	case !l.canGo() || l.group.owner != nil:
		for _, s := range l.seats {
			s.set(false)
		}
		l.seats = nil
	case l.seats == nil:
		for _, r := range l.group.queue.rotations {
			r.seat(l)
		}
	default:
		for _, s := range l.seats {
			s.set(true)
		}
	}
}

func (g *group) update() {
	for _, l := range g.lanes {
		l.update()
	}
}

// hold gives an ordered group to c, or counts one more of its mails there.
func (g *group) hold(c *Consumer) {
	if g.holds++; g.owner == nil {
		g.owner = c
		c.owned[g] = struct{}{}
		g.update()
	}
}

func (g *group) letGo() {
	if g.holds--; g.holds == 0 {
		delete(g.owner.owned, g)
		g.owner = nil
		g.update()
		g.dropIfEmpty()
	}
}
