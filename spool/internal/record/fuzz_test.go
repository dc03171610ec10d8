package record

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"example.com/mailqueued/mailqueue"
)

func FuzzEnvelope(f *testing.F) {
	f.Add(AppendEnvelope(nil, &mailqueue.Envelope{
		State: mailqueue.Scheduled, Sender: "alice@example.org", Recipients: []mailqueue.Recipient{{Address: "bob@example.net"}},
		Due: time.UnixMilli(1 << 41), Attributes: map[string]string{"name": "value"},
	}))
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := Envelope(1, "q", data)
		if errors.Is(err, mailqueue.ErrDamaged) {
			return
		}
		encoded := AppendEnvelope(nil, e)
		if again, err := Envelope(1, "q", encoded); err != nil || !reflect.DeepEqual(e, again) {
			t.Errorf("%+v came back as %+v, with %v", e, again, err)
		}
		if _, err := Envelope(1, "q", encoded[:len(encoded)-1]); err == nil {
			t.Error("a record that is cut short passes")
		}
	})
}

func FuzzEvents(f *testing.F) {
	f.Add(AppendEvent(nil, &mailqueue.Event{ID: 1, Kind: mailqueue.EventAttempted, Outcomes: []mailqueue.Outcome{{Address: "bob@example.net"}}}))
	query := mailqueue.HistoryQuery{ID: 1, Address: "bob@example.net"}
	f.Fuzz(func(t *testing.T, data []byte) {
		events, err := FindEvents(nil, data, query)
		if errors.Is(err, mailqueue.ErrDamaged) {
			return
		}
		var encoded []byte
		for i := range events {
			encoded = AppendEvent(encoded, &events[i])
		}
		if again, err := FindEvents(nil, encoded, query); err != nil || !reflect.DeepEqual(events, again) {
			t.Errorf("%+v came back as %+v, with %v", events, again, err)
		}
	})
}
