package mailqueue

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// Body streams the body of a mail, a chunk at a time, without leasing it. If
// the body turns out to be damaged, reading fails with [ErrDamaged] and the
// mail is set aside: held in its dead-letter queue.
func (b *Broker) Body(ctx context.Context, id ID) (io.Reader, error) {
	b.mu.Lock()
	l := b.leases[id]
	b.mu.Unlock()
	if l != nil {
		return l.Body(ctx), nil
	}
	envelopes, err := b.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	return b.bodyOf(ctx, envelopes[0], nil), nil
}

// bodyOf reads e's body from atHand, if that is not nil, and else from the store.
func (b *Broker) bodyOf(ctx context.Context, e *Envelope, atHand []byte) *bodyReader {
	return &bodyReader{broker: b, ctx: ctx, id: e.ID, chunk: atHand, unfetched: e.Size - int64(len(atHand))}
}

type bodyReader struct {
	broker    *Broker
	ctx       context.Context
	id        ID
	chunk     []byte // what is left of the current one
	next      int
	unfetched int64
	err       error
}

func (r *bodyReader) Read(p []byte) (int, error) {
	if err := r.fetch(); err != nil {
		return 0, err
	}
	n := copy(p, r.chunk)
	r.chunk = r.chunk[n:]
	return n, nil
}

// WriteTo saves io.Copy a buffer and a copy.
func (r *bodyReader) WriteTo(w io.Writer) (written int64, err error) {
	for len(r.chunk) > 0 || r.unfetched > 0 {
		if err := r.fetch(); err != nil {
			return written, err
		}
		n, err := w.Write(r.chunk)
		r.chunk, written = r.chunk[n:], written+int64(n)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (r *bodyReader) fetch() error {
	switch {
	case len(r.chunk) > 0:
		return nil
	case r.unfetched == 0:
		return io.EOF
	case r.err != nil:
		return r.err
	}
	chunk, err := r.broker.store.Chunk(r.ctx, r.id, r.next)
	if err == nil && int64(len(chunk)) != min(r.unfetched, ChunkSize) {
		err = ErrDamaged
	}
	if errors.Is(err, ErrDamaged) || errors.Is(err, ErrNotFound) {
		err = r.broker.setAside(r.ctx, r.id, fmt.Sprintf("chunk %d of the body is damaged or missing", r.next))
	}
	if err != nil {
		r.err = fmt.Errorf("reading the body of %s: %w", r.id, err)
		return r.err
	}
	r.chunk, r.next, r.unfetched = chunk, r.next+1, r.unfetched-int64(len(chunk))
	return nil
}

// setAside takes a mail with a bad body out of the flow, leased or not. It
// returns ErrDamaged, or ErrNotFound if the body is missing because the mail has gone.
func (b *Broker) setAside(ctx context.Context, id ID, reason string) error {
	for {
		e, err := b.reread(ctx, id)
		switch {
		case err != nil:
			return err
		case e == nil:
			return ErrNotFound
		case e.State == Held || e.Queue == TrashQueue:
			return ErrDamaged
		}
		edit := b.newEdit(e)
		next := e.clone()
		edit.deadLetter(next, reason)
		next.State, next.Placement.Position = Held, 0
		if err := b.commitOne(edit.finish(next)); errors.Is(err, ErrConflict) {
			continue
		} else if err != nil {
			return errors.Join(ErrDamaged, err)
		}
		b.config.Logger.Error("set a damaged mail aside", "id", id, "from", e.Queue, "to", next.Queue, "reason", reason)
		b.endLeaseOf(e)
		return ErrDamaged
	}
}

// reread returns the mail with exactly that ID, or nil if it is gone.
func (b *Broker) reread(ctx context.Context, id ID) (*Envelope, error) {
	envelopes, err := b.store.Get(ctx, id)
	if err != nil {
		return nil, fmt.Errorf("reading mail %s: %w", id, err)
	}
	if len(envelopes) == 0 || envelopes[0].ID != id {
		return nil, nil //nolint:nilnil // a mail that has gone is no failure here
	}
	return envelopes[0], nil
}
