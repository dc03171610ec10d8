package mailqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
)

// chunkBuffers grow to what mails need, up to a byte more than a chunk.
var chunkBuffers = sync.Pool{New: func() any { return new([]byte) }}

// A Draft takes in a body before its mail is enqueued. It serves producers that
// need the ID first, for a trace header, or that learn about the mail as it
// arrives. It holds one chunk in memory, and is not safe for concurrent use.
type Draft struct {
	queue  *Queue
	id     ID
	buffer *[]byte // the chunk in progress; nil once the draft is used up
	chunks int     // how many are in the store, or may be
	err    error

	size      int64
	eightBit  bool
	messageID string
	// limit is the largest body. An essential one, a bounce, is stored while the disk is short too.
	limit     int64
	essential bool
}

// Draft starts a submission to the queue. End it with [Draft.Enqueue] or [Draft.Discard].
func (q *Queue) Draft(ctx context.Context) (*Draft, error) {
	if err := validateOpenQueue("queue", q.name); err != nil {
		return nil, err
	}
	return q.newDraft(ctx)
}

func (q *Queue) newDraft(ctx context.Context) (*Draft, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	id, err := q.broker.store.NewID(ctx)
	if err != nil {
		return nil, fmt.Errorf("starting a mail: %w", err)
	}
	return q.draftWith(id), nil
}

func (q *Queue) draftWith(id ID) *Draft {
	buffer, _ := chunkBuffers.Get().(*[]byte)
	return &Draft{queue: q, id: id, buffer: buffer, limit: q.broker.config.MaxBodyBytes}
}

// newIDs starts n submissions, at once if the store can.
func (q *Queue) newIDs(ctx context.Context, n int) (ids []ID, err error) {
	if err := cmp.Or(validateOpenQueue("queue", q.name), ctx.Err()); err != nil {
		return nil, err
	}
	if store, ok := q.broker.store.(bulkIDs); ok {
		ids, err = store.NewIDs(ctx, n)
	} else {
		ids = make([]ID, n)
		for i := 0; i < n && err == nil; i++ {
			ids[i], err = q.broker.store.NewID(ctx)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("starting a mail: %w", err)
	}
	return ids, nil
}

type bulkIDs interface {
	NewIDs(ctx context.Context, n int) ([]ID, error)
}

// fill reads the whole body, and discards the draft if it cannot.
func (d *Draft) fill(body io.Reader) error {
	if body == nil {
		return nil
	}
	_, err := d.ReadFrom(body)
	if err != nil {
		d.Discard()
	}
	return err
}

// ID returns the ID that the submission will have.
func (d *Draft) ID() ID { return d.id }

// Write appends to the body. After an error the draft cannot be enqueued.
func (d *Draft) Write(p []byte) (int, error) {
	written := 0
	for d.err == nil && written < len(p) {
		n := copy(d.spare(len(p)-written), p[written:])
		written += n
		d.advance(n)
	}
	return written, d.err
}

// ReadFrom appends all of r to the body. After an error, be it r's own, the
// draft cannot be enqueued: a body that was cut off is never queued.
func (d *Draft) ReadFrom(r io.Reader) (int64, error) {
	start := d.size
	for d.err == nil {
		n, err := r.Read(d.spare(1))
		d.advance(n)
		if err == io.EOF { // only a bare EOF is the end; a wrapped one reports a cut
			break
		}
		if err != nil && d.err == nil {
			d.err = fmt.Errorf("reading the body: %w", err)
		}
	}
	return d.size - start, d.err
}

// spare returns the free end of the buffer, grown towards want bytes. The
// buffer takes one byte more than a chunk: that byte shows that the chunk is
// not the last.
func (d *Draft) spare(want int) []byte {
	const smallest = 8 << 10
	buffer := *d.buffer
	room := ChunkSize + 1 - len(buffer)
	if cap(buffer)-len(buffer) < min(want, room) {
		buffer = slices.Grow(buffer, min(max(want, len(buffer), smallest), room))
		*d.buffer = buffer
	}
	return buffer[len(buffer):min(cap(buffer), ChunkSize+1)]
}

// advance takes in n bytes that were put into the spare room.
func (d *Draft) advance(n int) {
	buffer := (*d.buffer)[:len(*d.buffer)+n]
	*d.buffer = buffer
	d.size += int64(n)
	if d.size > d.limit {
		d.err = fmt.Errorf("%w: its body may have %d bytes", ErrTooLarge, d.limit)
	} else if len(buffer) > ChunkSize {
		d.err = d.store(d.nextChunk(buffer[:ChunkSize]))
		buffer[0], *d.buffer = buffer[ChunkSize], buffer[:1]
	}
}

func (d *Draft) nextChunk(data []byte) Chunk {
	if d.chunks == 0 {
		d.messageID = messageID(data)
	}
	d.eightBit = d.eightBit || hasEightBit(data)
	return Chunk{ID: d.id, N: d.chunks, Data: data}
}

func (d *Draft) store(chunk Chunk) error {
	d.chunks++
	b := d.queue.broker
	if err := b.commitOne(&Batch{Chunks: []Chunk{chunk}, Essential: d.essential}); err != nil {
		return fmt.Errorf("storing the body: %w", b.noteRefusal(err))
	}
	return nil
}

// finish uses up the draft, and returns its last chunk.
func (d *Draft) finish() (Chunk, error) {
	if d.err != nil {
		return Chunk{}, d.err
	}
	const trailer = 8 // lets a store append a checksum without a copy
	last := d.nextChunk(append(make([]byte, 0, len(*d.buffer)+trailer), *d.buffer...))
	d.release()
	return last, nil
}

var errDraftUsed = fmt.Errorf("the draft is %w", ErrClosed)

func (d *Draft) release() {
	if d.buffer != nil {
		*d.buffer = (*d.buffer)[:0]
		chunkBuffers.Put(d.buffer)
	}
	d.buffer, d.err = nil, errDraftUsed
}

// Enqueue stores the mail with the body written so far, as [Queue.Enqueue] does.
// It uses up the draft, whatever the result.
func (d *Draft) Enqueue(ctx context.Context, mail Mail) (ID, error) {
	ids, errs := d.queue.EnqueueDrafts(ctx, []*Draft{d}, []Mail{mail})
	return ids[0], errs[0]
}

// Discard drops what was written. After [Draft.Enqueue] it does nothing.
func (d *Draft) Discard() {
	d.release()
	if d.chunks == 0 {
		return
	}
	d.chunks = 0
	b := d.queue.broker
	if err := b.commitOne(&Batch{Discards: []ID{d.id}}); err != nil && !errors.Is(err, ErrClosed) {
		b.config.Logger.Warn("could not drop an unfinished body; the store will sweep it", "id", d.id, "error", err)
	}
}
