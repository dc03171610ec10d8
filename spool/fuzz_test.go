package spool

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"testing"

	"example.com/mailqueued/mailqueue"
)

// fuzzRecord holds a decoder to this: it refuses data as damaged, or gives a value that survives being stored again.
func fuzzRecord[T any](f *testing.F, example T, encode func(T) []byte, decode func([]byte) (T, error)) {
	f.Add(encode(example))
	f.Fuzz(func(t *testing.T, data []byte) {
		value, err := decode(data)
		if errors.Is(err, mailqueue.ErrDamaged) {
			return
		}
		if again, againErr := decode(encode(value)); err != nil || againErr != nil || !reflect.DeepEqual(value, again) {
			t.Errorf("%+v (%v) came back as %+v (%v)", value, err, again, againErr)
		}
	})
}

func FuzzCounters(f *testing.F) {
	example := counters{lanes: []laneCount{{laneKey{-3, true}, 2, 1 << 50}}, scheduled: 7, bytes: 4096, lastError: "450 later"}
	fuzzRecord(f, example, func(c counters) []byte { return c.appendTo(nil) }, decodeCounters)
}

func FuzzMeta(f *testing.F) {
	fuzzRecord(f, meta{sequence: 1 << 40, position: 1 << 50, mails: 3}, func(m meta) []byte { return m.appendTo(nil) }, decodeMeta)
}

func FuzzDocument(f *testing.F) {
	f.Add([]byte("gq\x00\x00"), []byte("\x00\x00\x00\x09\x00\x00\x00\x00x"))
	f.Add(envelopeKey("q", 1), []byte{})
	f.Fuzz(func(t *testing.T, k, raw []byte) {
		if len(k) == 0 {
			return
		}
		d := &document{key: k, raw: raw}
		if _, err := d.content(); err != nil && !errors.Is(err, mailqueue.ErrDamaged) {
			t.Error(err)
		}
		d.decodes()
		historyIn(d)
	})
}

func FuzzBackup(f *testing.F) {
	rewrite := func(frames func(*frameWriter)) []byte {
		var backup bytes.Buffer
		out := &frameWriter{Writer: bufio.NewWriter(&backup)}
		fmt.Fprintf(out, backupLine, formatVersion)
		frames(out)
		_ = errors.Join(out.frame(nil, nil, 0), out.Flush()) // to a buffer
		return backup.Bytes()
	}
	f.Add(rewrite(func(out *frameWriter) { _ = out.frame([]byte("key"), []byte("value"), 7) }))
	f.Fuzz(func(t *testing.T, data []byte) {
		in, err := readBackup(bytes.NewReader(data))
		again := rewrite(func(out *frameWriter) {
			for err == nil {
				var next *frame
				if next, err = in.next(); err == nil {
					err = out.frame(next.key, next.value, next.expires)
				}
			}
		})
		if _, frames, _ := bytes.Cut(again, []byte("\n")); errors.Is(err, io.EOF) && !bytes.HasSuffix(data, frames) {
			t.Errorf("took %q for %q", data, again)
		}
	})
}
