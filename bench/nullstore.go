package main

import (
	"context"
	"sync"
	"time"

	"example.com/mailqueued/mailqueue"
)

// ceilingVariable makes this program the daemon, over a nullStore.
const ceilingVariable = "BENCH_CEILING"

// A nullStore keeps nothing: it passes each mail from its producer to its
// consumer and forgets it. It sets the ceiling for a store that does keep mail.
// It has only the methods that relaying mails of one chunk calls.
type nullStore struct {
	mailqueue.Store

	mu       sync.Mutex
	sequence uint64
	lanes    map[mailqueue.Lane][]mailqueue.Claimed
	watcher  func(mailqueue.News)
}

func newNullStore() *nullStore { return &nullStore{lanes: map[mailqueue.Lane][]mailqueue.Claimed{}} }

func (*nullStore) Now() time.Time                       { return time.Now() }
func (*nullStore) Health() error                        { return nil }
func (*nullStore) Close() error                         { return nil }
func (s *nullStore) Watch(watcher func(mailqueue.News)) { s.watcher = watcher }

func (*nullStore) Settings(context.Context) (map[string][]byte, error) { return nil, nil }

func (*nullStore) Counts(context.Context) (map[string]mailqueue.Counts, error) { return nil, nil }

func (*nullStore) Groups(context.Context, string) ([]mailqueue.GroupSummary, error) { return nil, nil }

func (*nullStore) Promote(context.Context, int) (mailqueue.Promotion, error) {
	return mailqueue.Promotion{}, nil
}

func (s *nullStore) NewID(context.Context) (mailqueue.ID, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sequence++
	return mailqueue.MakeID(s.sequence, 0), nil
}

func (s *nullStore) Commit(_ context.Context, batches []*mailqueue.Batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, batch := range batches {
		for _, put := range batch.Puts {
			for _, e := range put.Envelopes {
				leased := new(*e)
				leased.State = mailqueue.Leased
				s.setLane(e.Queue, e.Lane(), append(s.lanes[e.Lane()], mailqueue.Claimed{Envelope: leased, Body: put.Last.Data}))
			}
		}
	}
}

func (s *nullStore) Claim(_ context.Context, queue string, wants []mailqueue.Want) (claimed []mailqueue.Claimed, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, want := range wants {
		mails := s.lanes[want.Lane]
		n := min(want.Count, len(mails))
		claimed = append(claimed, mails[:n]...)
		clear(mails[:n])
		s.setLane(queue, want.Lane, mails[n:])
	}
	return claimed, nil
}

func (s *nullStore) setLane(queue string, lane mailqueue.Lane, mails []mailqueue.Claimed) {
	s.lanes[lane] = mails
	s.watcher(mailqueue.News{Lanes: []mailqueue.LaneNews{{Queue: queue, Lane: lane, Ready: int64(len(mails))}}})
}
