// Package record is the binary form in which the stores keep envelopes and events.
//
// A record is a run of fields: integers as varints, texts and lists behind their
// length, and times as Unix milliseconds, with 0 for the zero time. A later
// format may append fields, but never changes or reorders those that are here.
package record

import (
	"encoding/binary"
	"fmt"
	"time"

	"example.com/mailqueued/mailqueue"
)

// A Writer appends fields to itself.
type Writer []byte

// Uint appends an unsigned integer.
func (w *Writer) Uint(n uint64) { *w = binary.AppendUvarint(*w, n) }

// Int appends a signed integer.
func (w *Writer) Int(n int64) { *w = binary.AppendVarint(*w, n) }

// Text appends each text.
func (w *Writer) Text(texts ...string) {
	for _, text := range texts {
		w.Uint(uint64(len(text)))
		*w = append(*w, text...)
	}
}

// Time appends each time.
func (w *Writer) Time(times ...time.Time) {
	for _, t := range times {
		w.Int(Millis(t))
	}
}

// Flags appends up to 64 booleans as one integer.
func (w *Writer) Flags(flags ...bool) {
	var bits uint64
	for i, flag := range flags {
		if flag {
			bits |= 1 << i
		}
	}
	w.Uint(bits)
}

// Millis returns t in Unix milliseconds, and 0 for the zero time.
func Millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

// FromMillis is the inverse of [Millis].
func FromMillis(millis int64) time.Time {
	if millis == 0 {
		return time.Time{}
	}
	return time.UnixMilli(millis)
}

// A Reader takes fields from a record. Once one is cut short, all that follow
// are zero, and Err says so.
type Reader struct {
	rest []byte
	bad  bool
}

// NewReader reads data, which it does not keep in any field's value.
func NewReader(data []byte) *Reader { return &Reader{rest: data} }

// Err returns [mailqueue.ErrDamaged] if a field could not be read.
func (r *Reader) Err() error {
	if r.bad {
		return fmt.Errorf("a record is cut short or garbled: %w", mailqueue.ErrDamaged)
	}
	return nil
}

func (r *Reader) fail() { r.rest, r.bad = nil, true }

func (r *Reader) skip(n int) bool {
	if n <= 0 {
		r.fail()
		return false
	}
	r.rest = r.rest[n:]
	return true
}

// Uint reads an unsigned integer.
func (r *Reader) Uint() uint64 {
	if n, size := binary.Uvarint(r.rest); r.skip(size) {
		return n
	}
	return 0
}

// Int reads a signed integer.
func (r *Reader) Int() int64 {
	if n, size := binary.Varint(r.rest); r.skip(size) {
		return n
	}
	return 0
}

// Len reads the length of a text or a list, which cannot exceed what is left.
func (r *Reader) Len() int {
	n := r.Uint()
	if n > uint64(len(r.rest)) {
		r.fail()
		return 0
	}
	return int(n)
}

// More reports whether anything is left.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Bytes reads a text without copying it.
func (r *Reader) Bytes() []byte {
	n := r.Len()
	field := r.rest[:n]
	r.rest = r.rest[n:]
	return field
}

// Text reads into each text.
func (r *Reader) Text(texts ...*string) {
	for _, text := range texts {
		*text = string(r.Bytes())
	}
}

// Time reads into each time.
func (r *Reader) Time(times ...*time.Time) {
	for _, t := range times {
		*t = FromMillis(r.Int())
	}
}

// Flags reads what [Writer.Flags] wrote.
func (r *Reader) Flags(flags ...*bool) {
	bits := r.Uint()
	for i, flag := range flags {
		*flag = bits&(1<<i) != 0
	}
}
