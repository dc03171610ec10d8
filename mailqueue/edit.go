package mailqueue

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// An edit builds the one atomic write that changes a stored mail: what it
// becomes, the events that say so, and any mail that this causes. Its methods
// modify the envelope that they are given, which is a copy.
type edit struct {
	broker *Broker
	old    *Envelope
	now    time.Time
	batch  Batch
	drafts []*Draft
}

func (b *Broker) newEdit(old *Envelope) *edit { return &edit{broker: b, old: old, now: b.now()} }

func (ed *edit) policy() *Policy { return ed.broker.policyOf(ed.old.Queue) }

// finish returns the write. The first successor keeps the ID; with none, the mail is gone.
func (ed *edit) finish(successors ...*Envelope) *Batch {
	change := Change{Old: ed.old}
	if len(successors) > 0 {
		change.New, change.Forks = successors[0], successors[1:]
	}
	ed.batch.Changes = []Change{change}
	return &ed.batch
}

// conclude returns the store's answer to the write.
func (ed *edit) conclude() error {
	if ed.batch.Err != nil {
		discard(ed.drafts)
	}
	return ed.batch.Err
}

func discard(drafts []*Draft) {
	for _, d := range drafts {
		if d != nil {
			d.Discard()
		}
	}
}

// record adds an event. The result is valid until the next call.
func (ed *edit) record(kind EventKind, e *Envelope, reason string) *Event {
	event := NewEvent(kind, e, ed.now)
	event.Reason = clip(reason, maxReplyBytes)
	ed.batch.Events = append(ed.batch.Events, event)
	return &ed.batch.Events[len(ed.batch.Events)-1]
}

// makeReady puts the mail at the end of a lane, unless it has a place. An ordered group has only one lane.
func (e *Envelope) makeReady(promoted bool) {
	e.State, e.Due = Ready, time.Time{}
	if e.Placement.Position == 0 {
		e.Placement.Promoted = promoted && !e.Placement.Ordered
	}
}

func (e *Envelope) expired(now time.Time) bool { return !e.Expires.IsZero() && !e.Expires.After(now) }

const reasonExpired = "expired: its time to live ended"

// afterAttempt applies to a mail that stays what had to wait for its lease to end.
func (ed *edit) afterAttempt(ctx context.Context, e *Envelope) ([]*Envelope, error) {
	if action := e.Pending; action.Kind != "" {
		e.Pending = Action{}
		successors, err := ed.act(ctx, e, action)
		if err == nil || ctx.Err() != nil {
			return successors, err
		}
		// The operator is not there to hear of it, and the lease must be able to end.
		ed.deadLetter(e, err.Error())
		return []*Envelope{e}, nil
	}
	if e.expired(ed.now) {
		ed.deadLetter(e, reasonExpired)
	} else if most := ed.policy().MaxAttempts; most > 0 && e.Attempts >= most && e.Attempts > ed.old.Attempts {
		ed.deadLetter(e, fmt.Sprintf("gave up after %d attempts", e.Attempts))
	}
	return []*Envelope{e}, nil
}

// moveTo makes the mail ready at the end of another queue.
func (ed *edit) moveTo(e *Envelope, queue string) {
	e.Queue, e.Key, e.Expires, e.Pending = queue, "", time.Time{}, Action{}
	e.Placement = Placement{Shared: e.Placement.Shared, Ordered: queue != TrashQueue && ed.broker.policyOf(queue).Ordered}
	e.makeReady(false)
}

func (ed *edit) deadLetter(e *Envelope, reason string) {
	ed.record(EventDead, e, reason)
	ed.moveToDeadLetters(e, reason)
}

func (ed *edit) moveToDeadLetters(e *Envelope, reason string) {
	from, to := e.Queue, cmp.Or(ed.policy().DeadLetter, DeadQueue)
	ed.moveTo(e, to)
	e.Reason = clip(reason, maxReplyBytes)
	if from == to {
		e.State = Held // or it would come round for ever
	} else {
		e.Source = from
	}
}

func (ed *edit) moveToTrash(e *Envelope, reason string) {
	e.Source, e.Reason = e.Queue, clip(reason, maxReplyBytes)
	ed.moveTo(e, TrashQueue)
	e.Expires = roundUp(ed.now.Add(ed.broker.config.TrashAge))
}
