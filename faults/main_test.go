//go:build linux

package faults

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"sync"
	"testing"
	"text/tabwriter"

	"example.com/mailqueued/internal/testenv"
)

var (
	form    = os.Getenv("MAILQUEUED_FAULTS")
	seed, _ = strconv.ParseUint(cmp.Or(os.Getenv("MAILQUEUED_SEED"), "1"), 10, 64)
)

// scale chooses between the quick and the long form.
func scale[T any](quick, long T) T {
	if form == "long" {
		return long
	}
	return quick
}

// slow starts a test that is left out of a plain go test.
func slow(t *testing.T) {
	t.Helper()
	if form == "" {
		t.Skip("a slower fault: set MAILQUEUED_FAULTS=1, as root")
	}
	testenv.NeedRoot(t)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A result is a line of the table that ends a run.
type result struct {
	test                                 string
	faults, acknowledged, lost, repeated int
	note                                 string
}

var results struct {
	sync.Mutex
	lines []result
}

func record(t *testing.T, r result) {
	t.Helper()
	t.Logf("%+v", r)
	results.Lock()
	defer results.Unlock()
	results.lines = append(results.lines, r)
}

func TestMain(m *testing.M) {
	m.Run()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "seed %d\tfaults\tacknowledged\tlost\trepeated\t\n", seed)
	for _, r := range results.lines {
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%s\n", r.test, r.faults, r.acknowledged, r.lost, r.repeated, r.note)
	}
	_ = table.Flush() // there is nobody left to tell
}
