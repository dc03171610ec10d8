package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/mailqueued/client"
	"example.com/mailqueued/internal/httpapi"
	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/mailqueue"
)

func TestEachWayToSettle(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{})
	consumer := r.consumer(client.ConsumerOptions{})
	var leases []*client.Lease
	for range 7 {
		r.enqueue(mailqueue.Mail{}, "")
		leases = append(leases, r.receive(consumer))
	}
	ok(t, errors.Join(
		leases[1].AckThrough(r.ctx), leases[2].Release(r.ctx), leases[3].Return(r.ctx),
		leases[4].Retry(r.ctx, time.Hour), leases[5].Reject(r.ctx, "no good"), leases[6].Extend(r.ctx, time.Hour),
	))
	equal(t, "counts", r.counts(), mailqueue.Counts{Ready: 2, Scheduled: 1, Leased: 1})
	equal(t, "attempts", []int{r.stored(leases[2].ID).Attempts, r.stored(leases[3].ID).Attempts}, []int{1, 0})
	equal(t, "the rejected mail's queue", r.stored(leases[5].ID).Queue, mailqueue.DeadQueue)
}

func TestAConsumerTakesNoMoreThanItIsAskedFor(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{})
	for _, group := range []string{"skipped", "a", "a", "a"} {
		r.enqueue(mailqueue.Mail{Group: group}, "")
	}
	consumer := r.consumer(client.ConsumerOptions{Skip: []string{"skipped"}, MaxUnsettled: 2})
	equal(t, "group", r.receive(consumer).Group, "a")
	equal(t, "counts", r.counts(), mailqueue.Counts{Ready: 3, Leased: 1})
	_, err := consumer.TryReceive(r.ctx)
	ok(t, err)
	_, err = consumer.TryReceive(r.ctx)
	is(t, err, mailqueue.ErrEmpty)
	equal(t, "group", r.receive(r.consumer(client.ConsumerOptions{Only: []string{"skipped"}, Window: -1})).Group, "skipped")

	ok(t, consumer.Close())
	equal(t, "counts after Close", r.counts(), mailqueue.Counts{Ready: 3, Leased: 1})
	_, err = consumer.TryReceive(r.ctx)
	is(t, err, mailqueue.ErrClosed)
}

func TestMailForAReceiveThatGaveUpGoesBackWithoutPenalty(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{})
	consumer := r.consumer(client.ConsumerOptions{})
	ctx, giveUp := context.WithCancel(r.ctx)
	r.on("/credit", func(http.ResponseWriter, *http.Request) bool { giveUp(); return false })
	_, err := consumer.Receive(ctx)
	is(t, err, context.Canceled)

	returned := make(chan struct{})
	r.on("/settle", func(http.ResponseWriter, *http.Request) bool { close(returned); return false })
	r.enqueue(mailqueue.Mail{}, "")
	<-returned
	equal(t, "attempts", r.receive(r.consumer(client.ConsumerOptions{})).Attempts, 0)
}

func TestATimedLeaseLapses(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{})
	r.enqueue(mailqueue.Mail{}, "")
	lapsed := r.receive(r.consumer(client.ConsumerOptions{LeaseTime: time.Millisecond}))
	r.receive(r.consumer(client.ConsumerOptions{}))
	is(t, lapsed.Ack(r.ctx), mailqueue.ErrLeaseLost)
}

func TestHandlersGetEveryMailOnceAndWithinTheirBound(t *testing.T) {
	t.Parallel()
	for _, readAhead := range []int{0, 1, 64} {
		t.Run(fmt.Sprint("reading ahead ", readAhead), func(t *testing.T) { handleEveryMail(t, client.ConsumerOptions{ReadAhead: readAhead}) })
	}
}

func handleEveryMail(t *testing.T, options client.ConsumerOptions) {
	t.Helper()
	const producers, each, concurrency = 50, 10, 8
	r := start(t, mailqueue.Config{})
	var producing sync.WaitGroup
	for p := range producers {
		producing.Go(func() {
			for i := range each {
				name := fmt.Sprint(p, "/", i)
				_, err := r.queue.Enqueue(r.ctx, mailqueue.Mail{Name: name, Priority: i % 2}, strings.NewReader(name))
				is(t, err, nil)
			}
		})
	}
	ctx, stop := context.WithCancel(r.ctx)
	var running, done atomic.Int64
	var seen sync.Map
	is(t, r.consumer(options).Handle(ctx, concurrency, func(_ context.Context, lease *client.Lease) error {
		defer running.Add(-1)
		equal(t, "within the bound", running.Add(1) <= concurrency, true)
		if lease.Priority == 1 && lease.Attempts == 0 {
			return errors.New("try again")
		}
		_, repeated := seen.LoadOrStore(r.body(lease), true)
		equal(t, lease.Name+" is new and whole", !repeated && r.body(lease) == lease.Name, true)
		if done.Add(1) == producers*each {
			stop()
		}
		return nil
	}), context.Canceled)
	producing.Wait()
	equal(t, "counts", r.counts(), mailqueue.Counts{})
}

func TestHandlersSeeTheContextEndAndTheirMailIsStillSettled(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{})
	id := r.enqueue(mailqueue.Mail{}, "")
	ctx, stop := context.WithCancel(r.ctx)
	is(t, r.consumer(client.ConsumerOptions{}).Handle(ctx, 1, func(ctx context.Context, _ *client.Lease) error {
		stop()
		return ctx.Err()
	}), context.Canceled)
	equal(t, "counts", r.counts(), mailqueue.Counts{Ready: 1})
	equal(t, "attempts", r.stored(id).Attempts, 1)
}

func TestCloseWaitsForHandlers(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{})
	r.enqueue(mailqueue.Mail{}, "")
	next := r.enqueue(mailqueue.Mail{}, "")
	consumer := r.consumer(client.ConsumerOptions{Window: -1})
	handling, closing, handled := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	r.on("/credit", func(_ http.ResponseWriter, request *http.Request) bool {
		if request.URL.Query().Has("stop") {
			r.intercept.Store(nil)
			close(closing)
		}
		return false
	})
	go func() {
		handled <- consumer.Handle(r.ctx, 1, func(ctx context.Context, _ *client.Lease) error {
			close(handling)
			<-closing
			return ctx.Err()
		})
	}()
	<-handling
	ok(t, consumer.Close())
	equal(t, "counts", r.counts(), mailqueue.Counts{Ready: 1})
	equal(t, "attempts of the prefetched mail", r.stored(next).Attempts, 0)
	ok(t, <-handled)
}

func TestHandlersKeepAnOrderedGroupInOrder(t *testing.T) {
	t.Parallel()
	const mails = 20
	r := start(t, mailqueue.Config{Policies: []mailqueue.Policy{{Queues: "q", Ordered: true}}})
	for i := range mails {
		r.enqueue(mailqueue.Mail{Name: strconv.Itoa(i), Group: "g"}, "")
	}
	ctx, stop := context.WithCancel(r.ctx)
	var next atomic.Int64
	is(t, r.consumer(client.ConsumerOptions{}).Handle(ctx, 4, func(_ context.Context, lease *client.Lease) error {
		equal(t, "the mail", lease.Name, fmt.Sprint(next.Load()))
		if lease.Attempts == 0 {
			return errors.New("try again")
		}
		if next.Add(1) == mails {
			stop()
		}
		return nil
	}), context.Canceled)
}

func TestAPipelinedConsumerKeepsAnOrderedGroupToItself(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{Policies: []mailqueue.Policy{{Queues: "q", Ordered: true}}})
	first, second := r.enqueue(mailqueue.Mail{Group: "g"}, ""), r.enqueue(mailqueue.Mail{Group: "g"}, "")
	holder := r.consumer(client.ConsumerOptions{Pipelined: true})
	equal(t, "the first mail", r.receive(holder).ID, first)
	_, err := r.consumer(client.ConsumerOptions{}).TryReceive(r.ctx)
	is(t, err, mailqueue.ErrEmpty)
	equal(t, "the second mail", r.receive(holder).ID, second)
}

func TestAConsumerSurvivesARestart(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{})
	consumer := r.consumer(client.ConsumerOptions{})
	r.enqueue(mailqueue.Mail{}, "")
	before := r.receive(consumer)
	r.restart(httpapi.Config{Token: token})
	ok(t, before.Ack(r.ctx))
	after := r.enqueue(mailqueue.Mail{}, "")
	equal(t, "the next mail", r.receive(consumer).ID, after)

	r.restart(httpapi.Config{Token: "changed"})
	is(t, consumer.Handle(r.ctx, 2, func(context.Context, *client.Lease) error { return nil }), client.ErrUnauthorized)
}

func TestAHandlersAckIsRepeatedUntilItArrives(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{})
	r.enqueue(mailqueue.Mail{}, "")
	var tries atomic.Int64
	r.on("/settle", func(http.ResponseWriter, *http.Request) bool {
		if tries.Add(1) < 3 {
			panic(http.ErrAbortHandler)
		}
		return false
	})
	ctx, stop := context.WithCancel(r.ctx)
	is(t, r.consumer(client.ConsumerOptions{}).Handle(ctx, 1, func(context.Context, *client.Lease) error { stop(); return nil }), context.Canceled)
	equal(t, "counts", r.counts(), mailqueue.Counts{})
}

func TestASilentDaemonIsGivenUp(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := startInBubble(t, mailqueue.Config{})
		var streams atomic.Int64
		r.intercept.Store(new(func(w http.ResponseWriter, request *http.Request) bool {
			switch {
			case strings.Contains(request.URL.Path, "/mute/"):
				w.WriteHeader(http.StatusNoContent)
			case strings.HasSuffix(request.URL.Path, "/consumers") && streams.Add(1) == 1:
				_, _ = io.WriteString(w, `{"type":"open","consumer":"mute"}`+"\n")
				_ = http.NewResponseController(w).Flush()
				<-request.Context().Done()
			default:
				return false
			}
			return true
		}))
		id := r.enqueue(mailqueue.Mail{}, "")
		equal(t, "the mail", r.receive(r.consumer(client.ConsumerOptions{Heartbeat: 400 * time.Millisecond})).ID, id)
	})
}

func TestHeartbeatsKeepAnIdleConsumersLeases(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := startInBubble(t, mailqueue.Config{})
		id := r.enqueue(mailqueue.Mail{}, "")
		r.receive(r.consumer(client.ConsumerOptions{Heartbeat: 500 * time.Millisecond}))
		var beats atomic.Int64
		r.on("/credit", func(http.ResponseWriter, *http.Request) bool { beats.Add(1); return false })
		testenv.Eventually(t, "more heartbeats than may be missed", func() bool { return beats.Load() > 3 })
		equal(t, "state", r.stored(id).State, mailqueue.Leased)
	})
}
