package smtpd_test

import (
	"context"
	"fmt"
	"net"
	"net/smtp"
	"os"

	"example.com/mailqueued/mailqueue"
	"example.com/mailqueued/smtpd"
	"example.com/mailqueued/spool"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// Take mail over SMTP into a queue of your own.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "spool")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	store, err := spool.Open(dir, spool.Options{})
	check(err)
	broker, err := mailqueue.Open(store, mailqueue.Config{})
	check(err)
	defer broker.Close()

	server, err := smtpd.New(broker, smtpd.Config{Hostname: "mail.example.org"})
	check(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	go func() { check(server.Serve(listener, smtpd.Service{Queue: "inbox"})) }()

	check(smtp.SendMail(listener.Addr().String(), nil, "root", []string{"bob@example.org"}, []byte("Subject: hello\r\n")))
	check(server.Shutdown(ctx))

	for mail, err := range broker.Browse(ctx, mailqueue.Filter{Queue: "inbox"}) {
		check(err)
		fmt.Println(mail.Sender, mail.Addresses())
	}
	// Output: root@mail.example.org [bob@example.org]
}
