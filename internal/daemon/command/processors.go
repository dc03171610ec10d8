package command

import (
	"os"
	"runtime"
)

// addSpareProcessor makes up for the one that a thread keeps while it waits for a
// sync, until the runtime notices. With few cores that leaves a good share of them idle.
func addSpareProcessor() {
	const few = 4
	if n := runtime.GOMAXPROCS(0); n <= few && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(n + 1)
	}
}
