// Package spool is the [mailqueue.Store] on Badger: one folder, one process, no server.
//
// Each commit is one synced Badger transaction. Bodies lie in the value log, in
// chunks with checksums of their own. Envelopes, indexes and counters stay in
// the tree. Leases are kept in memory only, so a claim writes nothing and they
// end with the process. Memory grows with the number of groups that have mail,
// never with the number of waiting mails, and opening reads only the counters.
//
// After an I/O error the store acknowledges nothing more: see [Store.Failed].
package spool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dgraph-io/badger/v4"

	"example.com/mailqueued/internal/heap"
	"example.com/mailqueued/mailqueue"
)

// Options tune a [Store]. The zero value gives the defaults.
type Options struct {
	// HistoryAge (default: 7 days) and HistoryBytes (default: 256 MiB) cap the history.
	HistoryAge   time.Duration
	HistoryBytes int64
	// CacheBytes (default: 16 MiB) caps the mail that is kept in memory because it is about to go out.
	CacheBytes int64
	// MaxOpenFiles is the share of the process's file descriptors that the store
	// may count on. It defaults to half of the limit.
	MaxOpenFiles int
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Clock defaults to [time.Now].
	Clock func() time.Time

	// traceReads lets a test see each key that is read, deleted ones too.
	traceReads func(key []byte)
}

func (o Options) withDefaults() Options {
	o.HistoryAge = cmp.Or(o.HistoryAge, 7*24*time.Hour)
	o.HistoryBytes = cmp.Or(o.HistoryBytes, 256<<20)
	o.CacheBytes = cmp.Or(o.CacheBytes, 16<<20)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if o.Clock == nil {
		o.Clock = time.Now
	}
	return o
}

// A Store keeps mail in a folder. Hand it to [mailqueue.Open], which calls its methods.
type Store struct {
	dir      string
	options  Options
	db       *badger.DB
	sequence atomic.Uint64 // the last one given out

	failure atomic.Pointer[error]
	failed  chan struct{}
	stop    context.CancelFunc
	tidyUp  chan struct{}
	workers sync.WaitGroup

	// writer is held from the start of a write until it is published. It is a
	// channel so that writers are served in order. It guards meta.
	writer chan struct{}
	meta   meta

	// mu guards the state in memory, which always matches the data at visible. It
	// is not held during a sync, so claims and reads never wait for one.
	mu         sync.Mutex
	closed     bool
	visible    uint64         // Badger's timestamp of the last published write
	readers    map[uint64]int // the timestamps that reads outside mu are using
	queues     map[string]*queue
	due        heap.Heap[*group]
	turns      uint64
	remembered int // entries in the frontiers of ready lanes
	leases     map[mailqueue.ID]stored
	changing   map[mailqueue.ID]struct{} // read by the write in progress, so not to be claimed
	uploads    map[uint64]int            // chunks stored so far, by sequence
	cache      cache
	watcher    func(mailqueue.News)
}

var _ mailqueue.Store = (*Store)(nil)

// Open opens the spool in dir, and makes it if there is none. It refuses a
// folder that another process has open, or that a newer release has written.
func Open(dir string, options Options) (*Store, error) {
	s := &Store{
		dir:      dir,
		options:  options.withDefaults(),
		failed:   make(chan struct{}),
		tidyUp:   make(chan struct{}, 1),
		writer:   make(chan struct{}, 1),
		readers:  map[uint64]int{},
		queues:   map[string]*queue{},
		leases:   map[mailqueue.ID]stored{},
		changing: map[mailqueue.ID]struct{}{},
		uploads:  map[uint64]int{},
		watcher:  func(mailqueue.News) {},
	}
	s.cache.limit = s.options.CacheBytes
	if err := s.openBadger(); err != nil {
		return nil, fmt.Errorf("opening the spool in %s: %w", dir, err)
	}
	abandoned, err := s.load()
	if err != nil {
		return nil, fmt.Errorf("reading the spool in %s: %w", dir, errors.Join(err, s.db.Close()))
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.workers.Go(func() { s.maintain(ctx, abandoned) })
	return s, nil
}

// Close waits for the write and the reads in progress, and closes the folder.
func (s *Store) Close() error {
	s.stop()
	s.writer <- struct{}{}
	s.mu.Lock()
	wasClosed := s.closed
	s.closed = true
	s.mu.Unlock()
	<-s.writer
	if wasClosed {
		return nil
	}
	s.workers.Wait()
	return s.db.Close()
}

// Now implements [mailqueue.Store].
func (s *Store) Now() time.Time { return s.options.Clock() }

// NewID implements [mailqueue.Store].
func (s *Store) NewID(context.Context) (mailqueue.ID, error) {
	return mailqueue.NewID(s.sequence.Add(1), 0), nil
}

// Health implements [mailqueue.Store].
func (s *Store) Health() error { return s.fault() }

// Failed returns a channel that is closed after an I/O error, which
// [Store.Health] then names. What is on disk is unknown from there on, so every
// write fails, and the program should exit.
func (s *Store) Failed() <-chan struct{} { return s.failed }

func (s *Store) fault() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (s *Store) fail(cause error) {
	err := fmt.Errorf("the spool in %s has stopped after an I/O error: %w", s.dir, cause)
	if s.failure.CompareAndSwap(nil, &err) {
		close(s.failed)
	}
}
