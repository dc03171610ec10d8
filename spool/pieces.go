package spool

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"slices"

	"example.com/mailqueued/mailqueue"
)

// A document is a value of any length that must stay out of the value log,
// whose garbage collection can bring deleted keys back. It is stored in pieces,
// under its key and a piece number. It starts with its length and a checksum
// that covers its key too.
const (
	pieceSize      = valueThreshold - 24
	pieceKeySize   = 2
	documentHeader = 8
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(k, data []byte) uint32 {
	return crc32.Update(crc32.Checksum(k, castagnoli), castagnoli, data)
}

func newDocument(capacity int) []byte { return make([]byte, documentHeader, documentHeader+capacity) }

func pieceKey(k []byte, piece int) []byte {
	return binary.BigEndian.AppendUint16(slices.Clip(k), uint16(piece))
}

// setDocument stores what was appended to a newDocument, in place of one that had oldPieces.
func (w *write) setDocument(k, document []byte, oldPieces int) (pieces int) {
	pieces = storePieces(w.set, k, document)
	for stale := pieces; stale < oldPieces; stale++ {
		w.delete(pieceKey(k, stale))
	}
	return pieces
}

func storePieces(store func(k, value []byte), k, document []byte) (pieces int) {
	binary.BigEndian.PutUint32(document, uint32(len(document)))
	binary.BigEndian.PutUint32(document[4:], checksum(k, document[documentHeader:]))
	for piece := range slices.Chunk(document, pieceSize) {
		store(pieceKey(k, pieces), piece)
		pieces++
	}
	return pieces
}

func (w *write) deleteDocument(k []byte, pieces int) {
	for piece := range pieces {
		w.delete(pieceKey(k, piece))
	}
}

// A document as it was read.
type document struct {
	key    []byte
	raw    []byte
	pieces int
}

func (d *document) complete() bool {
	return len(d.raw) >= documentHeader && len(d.raw) >= int(binary.BigEndian.Uint32(d.raw))
}

func (d *document) content() ([]byte, error) {
	if !d.complete() || binary.BigEndian.Uint32(d.raw[4:]) != checksum(d.key, d.raw[documentHeader:]) {
		return nil, fmt.Errorf("the record %q fails its checksum: %w", d.key, mailqueue.ErrDamaged)
	}
	return d.raw[documentHeader:], nil
}

// document reads one, or returns [mailqueue.ErrNotFound].
func (r reader) document(k []byte) (*document, error) {
	d := &document{key: k}
	for !d.complete() {
		piece, err := r.value(pieceKey(k, d.pieces))
		switch {
		case errors.Is(err, mailqueue.ErrNotFound) && d.pieces > 0:
			return d, nil // its content says that it is damaged
		case err != nil:
			return nil, err
		case d.pieces == 0:
			d.raw = piece
		default:
			d.raw = append(d.raw, piece...)
		}
		d.pieces++
	}
	return d, nil
}

// documents yields those with the prefix, from the key from on. Each is valid until the next.
func (r reader) documents(prefix, from []byte) iter.Seq[*document] {
	return func(yield func(*document) bool) {
		var d document
		emit := func() bool {
			more := d.pieces == 0 || yield(&d)
			d.raw, d.pieces = d.raw[:0], 0
			return more
		}
		for item := range r.Items(prefix, from) {
			k := item.Key[:len(item.Key)-pieceKeySize]
			if !bytes.Equal(k, d.key) && !emit() {
				return
			}
			d.key = append(d.key[:0], k...)
			d.pieces++
			// A piece is in the tree, so reading it cannot fail; a wrong one fails the checksum.
			d.raw, _ = item.AppendValue(d.raw)
			if d.complete() && !emit() {
				return
			}
		}
		emit()
	}
}
