package mailqueue_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"example.com/mailqueued/mailqueue"
	"example.com/mailqueued/spool"
)

// An embedded queue. The delayed mail does not keep the other one waiting.
func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "spool"))
	defer os.RemoveAll(dir) //nolint:errcheck // it is a temporary folder

	broker := must(mailqueue.Open(must(spool.Open(dir, spool.Options{})), mailqueue.Config{}))
	defer broker.Close()

	queue := broker.Queue("outgoing")
	must(queue.Enqueue(ctx, mailqueue.Mail{Recipients: mailqueue.To("ann@example.org"), Delay: time.Hour}, strings.NewReader("Later")))
	must(queue.Enqueue(ctx, mailqueue.Mail{Recipients: mailqueue.To("bob@example.org")}, strings.NewReader("Now")))

	lease := must(must(queue.Consumer(mailqueue.ConsumerOptions{})).Receive(ctx))
	fmt.Println(lease.Addresses(), string(must(io.ReadAll(lease.Body(ctx)))), lease.Ack(ctx))
	// Output: [bob@example.org] Now <nil>
}

// A handler acks by returning nil, or settles the mail itself.
func ExampleConsumer_Handle() {
	broker, closeBroker := openBroker(mailqueue.Config{})
	defer closeBroker()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	queue := broker.Queue("outgoing")
	must(queue.Enqueue(ctx, mailqueue.Mail{Recipients: mailqueue.To("ann@example.org")}, strings.NewReader("Hello")))

	consumer := must(queue.Consumer(mailqueue.ConsumerOptions{Window: 1 << 20}))
	err := consumer.Handle(ctx, 8, func(ctx context.Context, lease *mailqueue.Lease) error {
		if lease.Attempts == 0 {
			fmt.Println("the server is busy")
			return lease.Retry(ctx, time.Millisecond)
		}
		fmt.Println("delivered to", lease.Recipients[0].Address)
		stop()
		return nil
	})
	fmt.Println(err, must(queue.Counts(context.Background())).Size())
	// Output:
	// the server is busy
	// delivered to ann@example.org
	// context canceled 0
}

// One settle gives each recipient its own result, and stores the bounce in the same write.
func ExampleLease_Settle() {
	broker, closeBroker := openBroker(mailqueue.Config{})
	defer closeBroker()
	ctx := context.Background()
	queue := broker.Queue("outgoing")
	mail := mailqueue.Mail{Sender: "me@example.com", Recipients: mailqueue.To("ann@example.org", "bob@example.org", "eve@example.org")}
	must(queue.Enqueue(ctx, mail, strings.NewReader("Hello")))

	lease := must(must(queue.Consumer(mailqueue.ConsumerOptions{})).Receive(ctx))
	err := lease.Settle(ctx, mailqueue.Settlement{
		Outcomes: []mailqueue.Outcome{
			{Result: mailqueue.Delivered},
			{Result: mailqueue.Deferred, Reply: "450 mailbox busy"},
			{Result: mailqueue.Bounced, Reply: "550 no such user"},
		},
		RetryAfter: 5 * time.Minute,
		New: []mailqueue.Submission{{
			Queue: "outgoing",
			Mail:  mailqueue.Mail{Recipients: mailqueue.To(lease.Sender)},
			Body:  strings.NewReader("eve@example.org does not exist."),
		}},
	})
	if err != nil {
		log.Panic(err)
	}
	for e, err := range broker.Browse(ctx, mailqueue.Filter{Queue: "outgoing"}) {
		fmt.Println(must(e, err).State, e.Addresses())
	}
	// Output:
	// scheduled [bob@example.org]
	// ready [me@example.com]
}

// A policy of one's own: once the queue is busy, it takes only urgent mail.
func ExamplePolicy_custom() {
	broker, closeBroker := openBroker(mailqueue.Config{Policies: []mailqueue.Policy{{
		Queues: "notify.*",
		Admit: func(a mailqueue.Admission) error {
			if a.Counts.Size() >= 2 && a.Mail.Priority <= 0 {
				return fmt.Errorf("%w: only urgent mail now", mailqueue.ErrFull)
			}
			return nil
		},
	}}})
	defer closeBroker()

	for _, priority := range []int{0, 0, 0, 5} {
		_, err := broker.Queue("notify.sms").Enqueue(context.Background(), mailqueue.Mail{Priority: priority}, nil)
		fmt.Println(priority, errors.Is(err, mailqueue.ErrFull))
	}
	// Output:
	// 0 false
	// 0 false
	// 0 true
	// 5 false
}

// An operator deletes what one user sent.
func ExampleBroker_Apply() {
	broker, closeBroker := openBroker(mailqueue.Config{})
	defer closeBroker()
	ctx := context.Background()
	for _, user := range []string{"ann", "spammer", "spammer"} {
		must(broker.Queue("outgoing").Enqueue(ctx, mailqueue.Mail{Origin: mailqueue.Origin{User: user}}, nil))
	}

	progress := must(broker.Apply(ctx, mailqueue.Filter{User: "spammer"}, mailqueue.Action{Kind: mailqueue.ActionDelete}, nil))
	fmt.Println("deleted", progress.Done, "of", progress.Scanned)
	// Output: deleted 2 of 3
}

func openBroker(config mailqueue.Config) (*mailqueue.Broker, func()) {
	dir := must(os.MkdirTemp("", "spool"))
	broker := must(mailqueue.Open(must(spool.Open(dir, spool.Options{})), config))
	return broker, func() { must(0, errors.Join(broker.Close(), os.RemoveAll(dir))) }
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
