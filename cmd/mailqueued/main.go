// Mailqueued is the mail queue's daemon. See "mailqueued --help".
package main

import (
	"os"

	"example.com/mailqueued/internal/daemon/command"
)

func main() { os.Exit(command.Main(os.Args[1:], nil)) }
