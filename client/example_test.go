package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"example.com/mailqueued/client"
	"example.com/mailqueued/mailqueue"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A mail goes into a queue, and out again.
func Example() {
	ctx := context.Background()
	c, err := client.New(client.Config{}) // finds the daemon by itself
	check(err)
	defer c.Close()
	queue := c.Queue("greetings")

	mail := mailqueue.Mail{Sender: "ann@example.org", Recipients: mailqueue.To("bob@example.net")}
	_, err = queue.Enqueue(ctx, mail, strings.NewReader("Subject: Hello\n"))
	check(err)

	consumer, err := queue.Consumer(ctx, client.ConsumerOptions{})
	check(err)
	defer consumer.Close()
	lease, err := consumer.Receive(ctx)
	check(err)
	body, err := lease.Body(ctx)
	check(err)
	defer body.Close()

	fmt.Println(lease.Sender, "to", lease.Addresses())
	_, err = io.Copy(os.Stdout, body)
	check(err)
	check(lease.Ack(ctx))
	// Output:
	// ann@example.org to [bob@example.net]
	// Subject: Hello
}

// With an idempotency key, an enqueue whose result is unknown can be tried again.
func ExampleQueue_Enqueue() {
	ctx := context.Background()
	c, err := client.New(client.Config{})
	check(err)
	defer c.Close()

	reminder := mailqueue.Mail{Recipients: mailqueue.To("bob@example.net"), Delay: 24 * time.Hour, IdempotencyKey: "invoice-42"}
	first, err := c.Queue("reminders").Enqueue(ctx, reminder, strings.NewReader("Please pay.\n"))
	check(err)
	second, err := c.Queue("reminders").Enqueue(ctx, reminder, strings.NewReader("Please pay.\n"))
	check(err)

	counts, err := c.Queue("reminders").Counts(ctx)
	check(err)
	fmt.Println(first == second, counts.Scheduled)
	// Output: true 1
}

// Handle runs a pool of workers until its context ends.
func ExampleConsumer_Handle() {
	ctx, stop := context.WithCancel(context.Background())
	c, err := client.New(client.Config{})
	check(err)
	defer c.Close()
	_, err = c.Queue("webhooks").Enqueue(ctx, mailqueue.Mail{Name: "order shipped"}, nil)
	check(err)

	consumer, err := c.Queue("webhooks").Consumer(ctx, client.ConsumerOptions{Rate: 100})
	check(err)
	defer consumer.Close()
	err = consumer.Handle(ctx, 8, func(ctx context.Context, lease *client.Lease) error {
		fmt.Println(lease.Name, "after", lease.Attempts, "attempts")
		if lease.Attempts == 0 {
			return lease.Retry(ctx, 10*time.Millisecond)
		}
		stop()
		return nil // acks the mail
	})
	fmt.Println(err)
	// Output:
	// order shipped after 0 attempts
	// order shipped after 1 attempts
	// context canceled
}

// TryReceive drains what can go now, highest priority first.
func ExampleConsumer_TryReceive() {
	ctx := context.Background()
	c, err := client.New(client.Config{})
	check(err)
	defer c.Close()
	for _, mail := range []mailqueue.Mail{{Name: "later", Delay: time.Hour}, {Name: "newsletter"}, {Name: "password", Priority: 9}} {
		_, err := c.Queue("mixed").Enqueue(ctx, mail, nil)
		check(err)
	}

	consumer, err := c.Queue("mixed").Consumer(ctx, client.ConsumerOptions{})
	check(err)
	defer consumer.Close()
	for {
		lease, err := consumer.TryReceive(ctx)
		if errors.Is(err, mailqueue.ErrEmpty) {
			break
		}
		check(err)
		fmt.Println(lease.Name)
		check(lease.Ack(ctx))
	}
	// Output:
	// password
	// newsletter
}

// An operator deletes one sender's mail, and looks at what is left.
func ExampleClient_Apply() {
	ctx := context.Background()
	c, err := client.New(client.Config{})
	check(err)
	defer c.Close()
	for _, sender := range []string{"mallory@example.org", "ann@example.org", "mallory@example.org"} {
		_, err := c.Queue("outgoing").Enqueue(ctx, mailqueue.Mail{Sender: sender}, nil)
		check(err)
	}

	spam := mailqueue.Filter{Queue: "outgoing", From: "mallory@example.org"}
	task, err := c.Apply(ctx, spam, mailqueue.Action{Kind: mailqueue.ActionDelete}, client.ActionOptions{})
	check(err)
	fmt.Println("deleted", task.Done)
	for mail, err := range c.Browse(ctx, mailqueue.Filter{Queue: "outgoing"}) {
		check(err)
		fmt.Println(mail.Sender, "is", mail.State)
	}
	// Output:
	// deleted 2
	// ann@example.org is ready
}
