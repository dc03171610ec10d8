package postgres

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/mailqueued/internal/testenv"
	pgenv "example.com/mailqueued/internal/testenv/postgres"
	"example.com/mailqueued/mailqueue"
)

func TestMain(m *testing.M) {
	_ = os.Setenv("PGCONNECT_TIMEOUT", fmt.Sprint(testenv.Patience.Seconds())) // the name is valid
	pgenv.Main(m)
}

const (
	// patient keeps a stall from ending a store's term or its transaction. A test ends a term with [node.outlast].
	patient   = "&takeover=1h"
	testQueue = "q"
)

var (
	// brisk is for a store whose background work a test waits for.
	brisk = Options{beat: 200 * time.Millisecond}
	// still is for one whose background work would get in the test's way.
	still = Options{beat: time.Hour}
)

func newSpool(t *testing.T) string {
	t.Helper()
	return pgenv.NewSpool(t) + patient
}

// newServer is for tests that crash a server, or change its settings.
func newServer(t *testing.T, settings ...string) (_ *pgenv.Server, url string) {
	t.Helper()
	server := pgenv.New(t, settings...)
	url, err := server.NewDatabase()
	must(t, err)
	return server, url + patient
}

// A node is a Store with what it has told its watcher.
type node struct {
	*Store
	t *testing.T

	mu       sync.Mutex
	ready    map[mailqueue.Lane]int64
	counts   mailqueue.Counts
	due      time.Time
	pending  []mailqueue.ID
	settings int
}

func open(t *testing.T, url string) *node {
	t.Helper()
	return openWith(t, url, Options{})
}

func openWith(t *testing.T, url string, options Options) *node {
	t.Helper()
	options.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	s, err := Open(t.Context(), url, options)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	n := &node{Store: s, t: t, ready: map[mailqueue.Lane]int64{}}
	s.Watch(n.hear)
	return n
}

func (n *node) hear(news mailqueue.News) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, lane := range news.Lanes {
		n.ready[lane.Lane] = lane.Ready
	}
	for _, queue := range news.Queues {
		n.counts = queue.Counts
	}
	if !news.Due.IsZero() {
		n.due = news.Due
	}
	if news.Settings {
		n.settings++
	}
	n.pending = append(n.pending, news.Pending...)
}

// hears waits for a condition on what the watcher has been told.
func (n *node) hears(what string, done func() bool) {
	n.t.Helper()
	testenv.Eventually(n.t, what, func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return done()
	})
}

func (n *node) hearsReady(group string, want int64) {
	n.t.Helper()
	n.hears(fmt.Sprintf("news of %d ready mails", want), func() bool { return n.ready[mailqueue.Lane{Group: group}] == want })
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func (n *node) newID() mailqueue.ID {
	n.t.Helper()
	id, err := n.NewID(n.t.Context())
	must(n.t, err)
	return id
}

// newPut returns a submission of one ready mail, after the edits.
func (n *node) newPut(edits ...func(*mailqueue.Envelope)) *mailqueue.Put {
	n.t.Helper()
	return putOf(n.newID(), n.Now(), edits...)
}

func putOf(id mailqueue.ID, now time.Time, edits ...func(*mailqueue.Envelope)) *mailqueue.Put {
	body := []byte("body of " + id.String())
	e := &mailqueue.Envelope{
		ID: id, Queue: testQueue, State: mailqueue.Ready, Size: int64(len(body)),
		Recipients: mailqueue.To("bob@example.org"), Enqueued: now.Truncate(time.Millisecond),
	}
	for _, edit := range edits {
		edit(e)
	}
	return &mailqueue.Put{Last: mailqueue.Chunk{ID: id, Data: body}, Envelopes: []*mailqueue.Envelope{e}}
}

// upload stores the first chunk of a body, and returns the Put that completes it.
func (n *node) upload() *mailqueue.Put {
	n.t.Helper()
	put := n.newPut(func(e *mailqueue.Envelope) { e.Size += mailqueue.ChunkSize })
	put.Last.N = 1
	first := mailqueue.Chunk{ID: put.Last.ID, Data: bytes.Repeat([]byte("x"), mailqueue.ChunkSize)}
	must(n.t, n.commit(mailqueue.Batch{Chunks: []mailqueue.Chunk{first}}))
	return put
}

func inGroup(group string) func(*mailqueue.Envelope) {
	return func(e *mailqueue.Envelope) { e.Group = group }
}

func dueAt(due time.Time) func(*mailqueue.Envelope) {
	return func(e *mailqueue.Envelope) { e.State, e.Due = mailqueue.Scheduled, due.Truncate(time.Millisecond) }
}

func (n *node) commit(batch mailqueue.Batch) error {
	n.Commit(n.t.Context(), []*mailqueue.Batch{&batch})
	return batch.Err
}

func (n *node) commitPuts(puts ...*mailqueue.Put) error { return n.commit(mailqueue.Batch{Puts: puts}) }

func (n *node) put(edits ...func(*mailqueue.Envelope)) *mailqueue.Envelope {
	n.t.Helper()
	put := n.newPut(edits...)
	must(n.t, n.commitPuts(put))
	return put.Envelopes[0]
}

// putMany stores count mails at once. No other goroutine may be drawing IDs.
func (n *node) putMany(count int, edit func(i int, e *mailqueue.Envelope)) {
	n.t.Helper()
	first := n.newID().Sequence()
	n.exec(`SELECT setval('submission', $1)`, first+uint64(count))
	puts := make([]*mailqueue.Put, count)
	for i := range puts {
		puts[i] = putOf(mailqueue.MakeID(first+uint64(i), 0), n.Now(), func(e *mailqueue.Envelope) { edit(i, e) })
	}
	must(n.t, n.commitPuts(puts...))
}

func (n *node) claim(want mailqueue.Want) []*mailqueue.Envelope {
	n.t.Helper()
	claimed, err := n.Claim(n.t.Context(), testQueue, []mailqueue.Want{want})
	must(n.t, err)
	return column(claimed, func(c mailqueue.Claimed) *mailqueue.Envelope { return c.Envelope })
}

func (n *node) claimOne() *mailqueue.Envelope {
	n.t.Helper()
	var claimed []*mailqueue.Envelope
	testenv.Eventually(n.t, "a mail to claim", func() bool {
		claimed = n.claim(mailqueue.Want{Count: 1})
		return len(claimed) > 0
	})
	return claimed[0]
}

func (n *node) removeAll(mails ...*mailqueue.Envelope) error {
	return n.commit(mailqueue.Batch{Changes: column(mails, func(e *mailqueue.Envelope) mailqueue.Change { return mailqueue.Change{Old: e} })})
}

func (n *node) get(id mailqueue.ID) []*mailqueue.Envelope {
	n.t.Helper()
	mails, err := n.Get(n.t.Context(), id)
	must(n.t, err)
	return mails
}

func (n *node) isIn(state mailqueue.State, id mailqueue.ID) bool {
	mails, _ := n.Get(n.t.Context(), id) // it may be reconnecting
	return slices.ContainsFunc(mails, func(e *mailqueue.Envelope) bool { return e.State == state })
}

func (n *node) exec(sql string, args ...any) {
	n.t.Helper()
	_, err := n.quick.Exec(n.t.Context(), sql, args...)
	must(n.t, err)
}

// rows counts the rows of a table, which a condition may follow.
func (n *node) rows(table string) (count int) {
	n.t.Helper()
	must(n.t, n.reads.QueryRow(n.t.Context(), `SELECT count(*) FROM `+table).Scan(&count))
	return count
}

// lock locks a mail from another connection until the result is called.
func (n *node) lock(id mailqueue.ID) (unlock func()) {
	n.t.Helper()
	conn, err := pgx.ConnectConfig(n.t.Context(), n.config)
	must(n.t, err)
	n.t.Cleanup(func() { hangUp(conn) })
	_, err = conn.Exec(n.t.Context(), fmt.Sprintf(`BEGIN; SELECT FROM %s.mail WHERE id = %d FOR UPDATE`, n.schema, uint64(id)))
	must(n.t, err)
	return func() { _, _ = conn.Exec(context.Background(), `ROLLBACK`) }
}

// outlast ends the term of a node that is frozen, and waits until it has been taken over.
func (n *node) outlast(frozen *node) {
	n.t.Helper()
	testenv.Eventually(n.t, "the takeover", func() bool { // a last renewal may be on its way
		tag, err := n.quick.Exec(n.t.Context(), `UPDATE daemon SET expires = now() WHERE id = $1`, frozen.id)
		must(n.t, err)
		return tag.RowsAffected() == 0
	})
}

// stopPolling leaves the node with notifications alone.
func (n *node) stopPolling() {
	n.polling.Lock()
	n.t.Cleanup(n.polling.Unlock)
}
