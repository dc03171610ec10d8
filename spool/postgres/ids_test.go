package postgres

import (
	"context"
	"errors"
	"io"
	"testing"

	"example.com/mailqueued/mailqueue"
)

// batchOnly fails a broker that spends a round trip on each ID.
type batchOnly struct{ *Store }

func (batchOnly) NewID(context.Context) (mailqueue.ID, error) {
	return 0, errors.New("asked for a single ID")
}

func TestBatchDrawsItsIDsAtOnce(t *testing.T) {
	t.Parallel()
	n := open(t, newSpool(t))
	last := n.newID()
	broker, err := mailqueue.Open(batchOnly{n.Store}, mailqueue.Config{})
	must(t, err)
	defer broker.Close()
	const size = 50
	ids, errs := broker.Queue(testQueue).EnqueueBatch(t.Context(), make([]mailqueue.Mail, size), make([]io.Reader, size))
	must(t, errors.Join(errs...))
	for _, id := range append(ids, n.newID()) {
		if id <= last {
			t.Fatalf("got the ID %v after %v", id, last)
		}
		last = id
	}
}
