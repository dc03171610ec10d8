package storetest

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/mailqueued/mailqueue"
)

const (
	modelRuns  = 6
	modelSteps = 400
)

var (
	modelGroups = []string{"a", "b", "c"}
	// Each queue has these consumers.
	modelConsumers = []mailqueue.ConsumerOptions{{}, {}, {Only: []string{"a", "b"}}, {Skip: []string{"a"}}}
)

// A modelRun does each random step to a broker and to the model, and compares them.
type modelRun struct {
	fixture
	model
	random    *rand.Rand
	broker    *mailqueue.Broker
	tell      func(mailqueue.News)
	writes    atomic.Int64 // calls of the store that are under way
	consumers map[string][]*mailqueue.Consumer
	leases    map[*mail]*mailqueue.Lease
	stale     map[*mail]*mailqueue.Lease // the last lease that has ended
	journal   []string
}

// watchedStore lets the run wake the broker after it has moved the clock, and wait for its background writes.
type watchedStore struct {
	mailqueue.Store
	run *modelRun
}

func (s watchedStore) Watch(watcher func(mailqueue.News)) {
	s.run.tell = watcher
	s.Store.Watch(watcher)
}

func (s watchedStore) Commit(ctx context.Context, batches []*mailqueue.Batch) {
	s.run.writes.Add(1)
	defer s.run.writes.Add(-1)
	s.Store.Commit(ctx, batches)
}

func (s watchedStore) Promote(ctx context.Context, limit int) (mailqueue.Promotion, error) {
	s.run.writes.Add(1)
	defer s.run.writes.Add(-1)
	return s.Store.Promote(ctx, limit)
}

func runModel(t *testing.T, site Site, seed uint64) {
	r := &modelRun{
		fixture: fixture{T: t, site: site}, model: model{paused: map[string]bool{}, served: map[lane]int{}},
		random: rand.New(rand.NewPCG(seed, 0)), leases: map[*mail]*mailqueue.Lease{}, stale: map[*mail]*mailqueue.Lease{},
	}
	r.start()
	defer func() {
		if t.Failed() {
			t.Logf("the steps:\n%s", strings.Join(r.journal, "\n"))
		}
		r.check(r.broker.Close())
	}()
	var steps []func()
	for _, kind := range []struct {
		weight int
		step   func()
	}{{30, r.enqueueOne}, {30, r.receiveOne}, {22, r.settleOne}, {3, r.settleLate}, {8, r.operate}, {2, r.togglePause}, {4, r.advance}, {1, r.restart}} {
		steps = append(steps, slices.Repeat([]func(){kind.step}, kind.weight)...)
	}
	for r.step = 1; r.step <= modelSteps; r.step++ {
		pick(r, steps...)()
		r.tick()
		r.noteWaiting()
		eventually(t, r.difference)
		eventually(t, r.unfinishedWrite)
	}
}

func pick[T any](r *modelRun, choices ...T) T { return choices[r.random.IntN(len(choices))] }

func (r *modelRun) note(format string, args ...any) {
	r.journal = append(r.journal, fmt.Sprintf("%d: ", r.step)+fmt.Sprintf(format, args...))
}

func (r *modelRun) start() {
	store, err := r.site.Open()
	r.check(err)
	r.broker, err = mailqueue.Open(watchedStore{store, r}, mailqueue.Config{Policies: []mailqueue.Policy{
		{Queues: plainQueue, MaxAttempts: maxAttempts}, {Queues: orderedQueue, Ordered: true},
	}})
	r.check(err)
	r.consumers = map[string][]*mailqueue.Consumer{}
	for _, queue := range []string{plainQueue, orderedQueue} {
		for _, options := range modelConsumers {
			c, err := r.broker.Queue(queue).Consumer(options)
			r.check(err)
			r.consumers[queue] = append(r.consumers[queue], c)
		}
	}
}

func (r *modelRun) restart() {
	r.note("restart")
	r.check(r.broker.Close())
	for e := range r.leases {
		r.requeue(e, true, -1)
	}
	clear(r.leases)
	clear(r.stale)
	r.waiting = nil
	r.start()
}

// hours ends just before the hour, so that rounding up does not take it past.
func hours(n int) time.Duration { return max(time.Duration(n)*time.Hour-time.Second, 0) }

func (r *modelRun) advance() {
	r.note("advance an hour")
	r.hour++
	r.site.Advance(time.Hour)
	longAgo := time.UnixMilli(1)
	r.tell(mailqueue.News{Due: longAgo, Expiry: longAgo})
	r.waiting = nil // a lane may empty and fill again
}

func (r *modelRun) enqueueOne() {
	delay, ttl := pick(r, 0, 0, 0, 1, 2), pick(r, 0, 0, 0, 1, 3)
	e := &mail{
		lane: lane{pick(r, plainQueue, orderedQueue), mailqueue.Lane{Group: pick(r, modelGroups...), Priority: pick(r, 0, 0, 0, 5, -2)}},
		body: strings.Repeat(fmt.Sprint(r.step), pick(r, 0, 1, 700)), key: pick(r, "", "", "", "", "j", "k"), due: r.hour + delay,
	}
	if ttl > 0 {
		e.expires = r.hour + ttl
	}
	var err error
	e.id, err = r.broker.Queue(e.queue).Enqueue(r.Context(),
		mailqueue.Mail{Group: e.Group, Priority: e.Priority, Key: e.key, Delay: hours(delay), TTL: hours(ttl)}, strings.NewReader(e.body))
	r.note("enqueue %s %+v key=%q delay=%d ttl=%d", e.id, e.lane, e.key, delay, ttl)
	r.check(err)
	r.enqueue(e)
}

func (r *modelRun) receiveOne() {
	queue, consumer := pick(r, plainQueue, orderedQueue), r.random.IntN(len(modelConsumers))
	options := modelConsumers[consumer]
	candidates := r.candidates(queue, consumer, func(group string) bool {
		return (options.Only == nil || slices.Contains(options.Only, group)) && !slices.Contains(options.Skip, group)
	})
	r.note("receive from %s by %d, among %v", queue, consumer, candidates)
	lease, err := r.consumers[queue][consumer].TryReceive(r.Context())
	if len(candidates) == 0 {
		r.expectError("receiving when no mail can go", err, mailqueue.ErrEmpty)
		return
	}
	r.check(err)
	i := slices.IndexFunc(candidates, func(e *mail) bool { return e.id == lease.ID })
	if i < 0 {
		r.Fatalf("received %s, which cannot go", lease.ID)
	}
	got := candidates[i]
	if objection := r.objection(got, candidates); objection != "" {
		r.Fatalf("received %v, but %s", got, objection)
	}
	body, err := io.ReadAll(lease.Body(r.Context()))
	r.check(err)
	r.equal("body and attempts", []any{string(body), lease.Attempts}, []any{got.body, got.attempts})
	got.state, got.holder, r.served[got.lane], r.leases[got] = mailqueue.Leased, consumer, r.step, lease
}

// pickLease returns nil if there is none.
func (r *modelRun) pickLease(leases map[*mail]*mailqueue.Lease) (*mail, *mailqueue.Lease) {
	if len(leases) == 0 {
		return nil, nil
	}
	e := pick(r, slices.SortedFunc(maps.Keys(leases), func(a, b *mail) int { return int(a.id - b.id) })...)
	defer delete(leases, e)
	return e, leases[e]
}

func (r *modelRun) settleOne() {
	e, lease := r.pickLease(r.leases)
	if e == nil {
		return
	}
	ctx, how := r.Context(), pick(r, "ack", "ack", "ack", "release", "return", "lapse", "retry", "retry now", "reject")
	r.note("%s %v", how, e)
	switch how {
	case "ack":
		r.check(lease.Ack(ctx))
		r.remove(e)
	case "release":
		r.check(lease.Release(ctx))
		r.requeue(e, true, -1)
	case "return":
		r.check(lease.Return(ctx))
		r.requeue(e, false, -1)
	case "lapse":
		r.check(lease.Extend(ctx, time.Nanosecond))
		r.requeue(e, true, -1)
		r.stale[e] = lease
		eventually(r.T, func() string {
			if live, _ := r.broker.Lease(ctx, lease.Receipt()); live == lease {
				return "the lease does not lapse"
			}
			return ""
		})
	case "retry":
		r.check(lease.Retry(ctx, hours(1)))
		r.requeue(e, true, 1)
	case "retry now":
		r.check(lease.Retry(ctx, 0))
		r.requeue(e, true, 0)
	case "reject":
		r.check(lease.Reject(ctx, "no"))
		e.attempts++
		r.deadLetter(e)
	}
}

// settleLate acks under a lease that has lapsed.
func (r *modelRun) settleLate() {
	e, lease := r.pickLease(r.stale)
	if e == nil {
		return
	}
	r.note("ack late %v", e)
	switch err := lease.Ack(r.Context()); {
	case !slices.Contains(r.mails, e) || e.queue == mailqueue.DeadQueue:
		r.check(err)
	case e.state == mailqueue.Leased || e.attempts > lease.Attempts+1:
		r.expectError("an ack after another consumer got the mail", err, mailqueue.ErrLeaseLost)
	default:
		r.check(err)
		r.remove(e)
	}
}

func (r *modelRun) operate() {
	action := pick(r, mailqueue.ActionFlush, mailqueue.ActionHold, mailqueue.ActionRelease, mailqueue.ActionRelease, mailqueue.ActionPurge)
	filter := mailqueue.Filter{Queue: pick(r, plainQueue, orderedQueue), Group: pick(r, modelGroups...)}
	if len(r.mails) > 0 && (action == mailqueue.ActionHold || action == mailqueue.ActionPurge) {
		e := pick(r, r.mails...)
		filter = mailqueue.Filter{IDs: []mailqueue.ID{e.id}}
	}
	r.note("%s %v %s %s", action, filter.IDs, filter.Queue, filter.Group)
	_, err := r.broker.Apply(r.Context(), filter, mailqueue.Action{Kind: action}, nil)
	r.check(err)
	for _, e := range slices.Clone(r.mails) {
		if slices.Contains(filter.IDs, e.id) || e.queue == filter.Queue && e.Group == filter.Group {
			r.act(e, action)
		}
	}
}

func (r *modelRun) togglePause() {
	rule := mailqueue.Rule{Kind: mailqueue.RulePause, Destination: modelGroups[0]}
	r.paused[rule.Destination] = !r.paused[rule.Destination]
	r.note("paused: %v", r.paused)
	if r.paused[rule.Destination] {
		r.check(r.broker.SetRule(r.Context(), rule))
	} else {
		r.check(r.broker.RemoveRule(r.Context(), rule))
	}
}

// unfinishedWrite is empty once the broker knows all that reads have shown: a store
// may show a write before it tells its watcher, which it does before the call returns.
func (r *modelRun) unfinishedWrite() string {
	if r.writes.Load() > 0 {
		return "a write does not end"
	}
	return ""
}

// difference describes how the broker's mail and counters differ from the model's, or is empty.
func (r *modelRun) difference() string {
	var got, want []string
	for e, err := range r.broker.Browse(r.Context(), mailqueue.Filter{}) {
		r.check(err)
		got = append(got, (&mail{id: e.ID, lane: lane{queue: e.Queue}, state: e.State, attempts: e.Attempts}).String())
	}
	wantCounts := map[string]mailqueue.Counts{}
	for _, e := range r.mails {
		want = append(want, e.String())
		c := wantCounts[e.queue]
		*map[mailqueue.State]*int64{mailqueue.Ready: &c.Ready, mailqueue.Scheduled: &c.Scheduled, mailqueue.Leased: &c.Leased, mailqueue.Held: &c.Held}[e.state]++
		c.Bytes += int64(len(e.body))
		wantCounts[e.queue] = c
	}
	counts, err := r.broker.Counts(r.Context())
	r.check(err)
	maps.DeleteFunc(counts, func(_ string, c mailqueue.Counts) bool { return c == mailqueue.Counts{} })
	slices.Sort(got)
	slices.Sort(want)
	if slices.Equal(got, want) && maps.Equal(counts, wantCounts) {
		return ""
	}
	return fmt.Sprintf("the broker has %v\n%s\nand the model %v\n%s", counts, strings.Join(got, "\n"), wantCounts, strings.Join(want, "\n"))
}
