//go:build linux

package faults

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/emersion/go-smtp"

	"example.com/mailqueued/client"
	"example.com/mailqueued/mailqueue"
)

// A worker is one client. It returns at its first error, and is started again.
type worker func(context.Context, *rand.Rand) error

// run keeps the workers going until stop is called.
func (tr *trial) run(workers ...worker) (stop func()) {
	ctx, cancel := context.WithCancel(tr.t.Context())
	var running sync.WaitGroup
	for _, work := range workers {
		random := rand.New(rand.NewPCG(seed, tr.random.Uint64()))
		running.Go(func() {
			for ctx.Err() == nil {
				_ = work(ctx, random) // faults make these fail; the ledger has what counts
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	stop = func() {
		cancel()
		running.Wait()
	}
	tr.t.Cleanup(stop)
	return stop
}

// load is every kind of work at once.
func (tr *trial) load() (stop func()) {
	send := tr.sender(mixedSize)
	return tr.run(send, send, send, send, tr.produce, tr.produce, tr.consume, tr.consume, tr.consume, tr.consume, tr.operate)
}

// mixedSize gives bodies that lie in the tree, in the value log, and in several chunks.
func mixedSize(random *rand.Rand) int {
	switch n := random.IntN(100); {
	case n < 20:
		return 256
	case n < 98:
		return 1024 + random.IntN(8<<10)
	}
	return 200<<10 + random.IntN(600<<10)
}

func fixedSize(size int) func(*rand.Rand) int { return func(*rand.Rand) int { return size } }

func (tr *trial) sender(size func(*rand.Rand) int) worker {
	return func(ctx context.Context, random *rand.Rand) error {
		session, err := smtp.Dial(tr.daemon.SMTP)
		if err != nil {
			return err
		}
		defer session.Close()
		for err == nil && ctx.Err() == nil {
			err = tr.sendOn(session, size(random))
		}
		return err
	}
}

func (tr *trial) sendOn(session *smtp.Client, size int) error {
	n, body := tr.newMail(size)
	to := [...]string{"bob@example.net", "carol@example.org", "dave@example.com"}[n%3]
	err := session.SendMail("alice@example.org", []string{to}, bytes.NewReader(body))
	if err == nil {
		tr.note(tr.acknowledged, n)
	}
	return err
}

func (tr *trial) send(size int) error {
	session, err := smtp.Dial(tr.daemon.SMTP)
	if err != nil {
		return err
	}
	defer session.Close()
	return tr.sendOn(session, size)
}

func (tr *trial) enqueue(ctx context.Context, size int, delay time.Duration) error {
	n, body := tr.newMail(size)
	_, err := tr.api.Queue(workQueue).Enqueue(ctx, mailqueue.Mail{Delay: delay}, bytes.NewReader(body))
	if err == nil {
		tr.note(tr.acknowledged, n)
	}
	return err
}

// produce parks a tenth of its mail until the end, so that garbage collection has bodies to move.
func (tr *trial) produce(ctx context.Context, random *rand.Rand) (err error) {
	for err == nil {
		delay := time.Duration(random.IntN(3)) * 100 * time.Millisecond
		if random.IntN(10) == 0 {
			delay = time.Hour
		}
		err = tr.enqueue(ctx, mixedSize(random), delay)
	}
	return err
}

func (tr *trial) consume(ctx context.Context, _ *rand.Rand) error {
	consumer, err := tr.api.Queue(workQueue).Consumer(ctx, client.ConsumerOptions{})
	if err != nil {
		return err
	}
	defer consumer.Close()
	for err == nil {
		err = tr.takeOne(ctx, consumer)
	}
	return err
}

func (tr *trial) takeOne(ctx context.Context, consumer *client.Consumer) error {
	lease, err := consumer.Receive(ctx)
	if err != nil {
		return err
	}
	body, err := lease.Body(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	mail, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	n := tr.arrive(mail)
	if err = lease.Ack(ctx); err == nil {
		tr.note(tr.confirmed, n)
	}
	return err
}

// operate holds and releases waiting mail in bulk.
func (tr *trial) operate(ctx context.Context, _ *rand.Rand) error {
	if err := tr.apply(ctx, mailqueue.ActionHold, mailqueue.Filter{States: []mailqueue.State{mailqueue.Scheduled}}); err != nil {
		return err
	}
	return tr.apply(ctx, mailqueue.ActionRelease, mailqueue.Filter{States: []mailqueue.State{mailqueue.Held}})
}
