package spool

import (
	"example.com/mailqueued/mailqueue"
)

// An index is one of the orders in which mail is found. Its entries follow from
// the envelope alone, so they can always be rebuilt. On disk a leased mail
// counts as ready.
type index int

const (
	byReadiness index = iota
	byDue
	byExpiry
	byAge
)

var indexes = [...]index{byReadiness, byDue, byExpiry, byAge}

// entry returns the mail's entry in the index, if it has one. e may be nil.
func (x index) entry(e *mailqueue.Envelope) (entry, bool) {
	if e == nil {
		return entry{}, false
	}
	ready := e.State == mailqueue.Ready || e.State == mailqueue.Leased
	switch x {
	case byReadiness:
		return entry{e.Placement.Position, e.ID}, ready
	case byDue:
		return entry{max(e.Due.UnixMilli(), 0), e.ID}, e.State == mailqueue.Scheduled
	case byExpiry:
		return entry{max(e.Expires.UnixMilli(), 0), e.ID}, !e.Expires.IsZero() && e.State != mailqueue.Held
	default:
		// Most mail is ready at once and goes at once. Its position tells its age, so it needs no entry.
		const tolerance = 1000 // ms
		enqueued := max(e.Enqueued.UnixMilli(), 0)
		lag := e.Placement.Position/1000 - enqueued
		return entry{enqueued, e.ID}, !ready || e.Placement.Promoted || lag < 0 || lag >= tolerance
	}
}

// prefix returns the start of the keys of the range in which the mail's entry lies.
func (x index) prefix(queue string, lane mailqueue.Lane) []byte {
	switch x {
	case byReadiness:
		return readyPrefix(queue, lane)
	case byDue:
		return key(keyDue, queue, lane.Group)
	case byExpiry:
		return key(keyExpiry, queue)
	default:
		return key(keyAge, queue, lane.Group)
	}
}

// key returns the key of the mail's entry, or nil.
func (x index) key(e *mailqueue.Envelope) []byte {
	if entry, ok := x.entry(e); ok {
		return entry.appendTo(x.prefix(e.Queue, e.Lane()))
	}
	return nil
}

// hidesLeased reports whether the index's frontiers leave leased mail out.
func (x index) hidesLeased() bool { return x == byReadiness || x == byExpiry }

// blocksGroup reports whether the mail is a retry that the rest of its ordered group waits for.
func blocksGroup(e *mailqueue.Envelope) bool {
	return e.State == mailqueue.Scheduled && e.Placement.Ordered && e.Placement.Position != 0
}
