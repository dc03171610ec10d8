package client_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"example.com/mailqueued/client"
	"example.com/mailqueued/mailqueue"
)

func TestEveryFieldComesBackAsItWentIn(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{})
	mail := mailqueue.Mail{
		Sender: "<>", Recipients: []mailqueue.Recipient{{Address: "a@x"}, {Address: "ü@x", Notify: "NEVER", Original: "rfc822;u@x"}},
		Name: "n", Priority: -2, Group: "g", Key: "k", NotBefore: time.Now().Add(time.Hour), TTL: 2 * time.Hour,
		Origin:     mailqueue.Origin{Client: "192.0.2.1", Helo: "h", User: "u", TLS: "t"},
		Params:     mailqueue.Params{Body: "8BITMIME", UTF8: true, Return: "HDRS", EnvelopeID: "e"},
		Attributes: map[string]string{"": "", "json": "{\"a\":\"\x00\n\u2028\"}"},
	}
	id := r.enqueue(mail, "Message-ID: <m@x>\n\n\xff")
	direct, err := r.broker.Get(r.ctx, id)
	ok(t, err)
	want := *direct[0]
	want.Placement = mailqueue.Placement{}
	for _, moment := range []*time.Time{&want.Enqueued, &want.Started, &want.Due, &want.Expires} {
		*moment = moment.UTC()
	}
	got := *r.stored(id)
	equal(t, "the envelope", got, want)
	equal(t, "the mail", mailqueue.Mail{
		Sender: got.Sender, Recipients: got.Recipients, Name: got.Name, Priority: got.Priority, Group: got.Group, Key: got.Key,
		NotBefore: mail.NotBefore, TTL: got.Expires.Sub(got.Enqueued).Round(time.Second), Origin: got.Origin, Params: got.Params, Attributes: got.Attributes,
	}, mail)
	equal(t, "state", got.State, mailqueue.Scheduled)
}

func TestBodiesOfEverySize(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{})
	consumer := r.consumer(client.ConsumerOptions{})
	for _, size := range []int{0, 1, 64<<10 - 1, 64 << 10, 64<<10 + 1, mailqueue.ChunkSize, 3*mailqueue.ChunkSize + 7} {
		body := strings.Repeat("\x00\xff\r\n{", size/5+1)[:size]
		r.enqueue(mailqueue.Mail{}, body)
		lease := r.receive(consumer)
		for reading := range 2 {
			if r.body(lease) != body {
				t.Errorf("a body of %d bytes has changed in reading %d", size, reading)
			}
		}
		ok(t, lease.Ack(r.ctx))
	}
}

func TestALargeBodyIsSentBeforeItEnds(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{})
	body, more := io.Pipe()
	r.on("/batch", func(http.ResponseWriter, *http.Request) bool { _ = more.Close(); return false })
	_, err := r.queue.Enqueue(r.ctx, mailqueue.Mail{}, io.MultiReader(strings.NewReader(strings.Repeat("x", 2*mailqueue.ChunkSize)), body))
	ok(t, err)
}

func TestABodyThatFailsIsNotQueued(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{})
	for _, size := range []int{10, 2 * mailqueue.ChunkSize} {
		body := io.MultiReader(strings.NewReader(strings.Repeat("x", size)), iotest.ErrReader(io.ErrUnexpectedEOF))
		_, err := r.queue.Enqueue(r.ctx, mailqueue.Mail{}, body)
		is(t, err, io.ErrUnexpectedEOF)
		equal(t, "blamed on the daemon", errors.Is(err, client.ErrUnreachable), false)
	}
	r.web.Close() // waits for the requests
	equal(t, "counts", r.counts(), mailqueue.Counts{})
}

func TestErrorsAreTheBrokers(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{MaxBodyBytes: 100, Policies: []mailqueue.Policy{{Queues: "q", MaxMails: 1}}})
	for _, size := range []int{101, 1 << 20} {
		_, err := r.queue.Enqueue(r.ctx, mailqueue.Mail{}, strings.NewReader(strings.Repeat("x", size)))
		is(t, err, mailqueue.ErrTooLarge)
	}
	for field, mail := range map[string]mailqueue.Mail{"priority": {Priority: 10}, "attributes": {Attributes: map[string]string{"a": "\xff"}}} {
		_, err := r.queue.Enqueue(r.ctx, mail, nil)
		invalid, _ := errors.AsType[*mailqueue.InvalidError](err)
		equal(t, field+" is blamed", invalid != nil && invalid.Field == field, true)
	}
	r.enqueue(mailqueue.Mail{}, "")
	_, err := r.queue.Enqueue(r.ctx, mailqueue.Mail{}, nil)
	is(t, err, mailqueue.ErrFull)
	_, err = r.Body(r.ctx, mailqueue.MakeID(1<<40, 0))
	is(t, err, mailqueue.ErrNotFound)
	mentions(t, r.Queue("..").Declare(r.ctx), "bad queue")
}

func TestOddQueueNames(t *testing.T) {
	t.Parallel()
	r := start(t, mailqueue.Config{})
	queue := r.Queue("a b+c?d#e%f&ü")
	_, err := queue.Counts(r.ctx)
	is(t, err, mailqueue.ErrNotFound)
	ok(t, queue.Declare(r.ctx))
	counts, err := r.Counts(r.ctx)
	ok(t, err)
	equal(t, "queues", counts, map[string]mailqueue.Counts{queue.Name(): {}})
}

func TestABlockedProducerWaitsAndBlocksNoOtherQueue(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := startInBubble(t, mailqueue.Config{Policies: []mailqueue.Policy{{Queues: "q", MaxMails: 1, Block: true}}})
		r.enqueue(mailqueue.Mail{}, "")
		patient := make(chan error)
		go func() {
			_, err := r.queue.Enqueue(r.ctx, mailqueue.Mail{Name: "patient"}, nil)
			patient <- err
		}()
		synctest.Wait()
		_, err := r.Queue("other").Enqueue(r.ctx, mailqueue.Mail{}, nil)
		ok(t, err)

		hasty, cancel := context.WithTimeout(r.ctx, 2500*time.Millisecond) // some rounds of waiting for room
		defer cancel()
		_, err = r.queue.Enqueue(hasty, mailqueue.Mail{}, nil)
		is(t, err, mailqueue.ErrFull)

		consumer := r.consumer(client.ConsumerOptions{})
		for lease := r.receive(consumer); lease.Name != "patient"; lease = r.receive(consumer) {
			ok(t, lease.Ack(r.ctx))
		}
		ok(t, <-patient)
	})
}
