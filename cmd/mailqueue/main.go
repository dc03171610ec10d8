// Command mailqueue shows and steers the mail in a mailqueued. Under the name
// mailq or sendmail, it stands in for that program.
package main

import (
	"os"

	"example.com/mailqueued/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args, os.Stdin, os.Stdout, os.Stderr))
}
