package postgres

import (
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
)

// Making a server takes a second or more, so the tests of a package share one.
var (
	shared         *Server
	sharedDatabase = sync.OnceValues(func() (url string, err error) {
		if shared, err = Start(Volatile, "max_connections=400"); err != nil {
			return "", err
		}
		return shared.NewDatabase()
	})
)

// NewSpool returns the URL of a new schema on the shared server. The package's
// TestMain must call [Main].
func NewSpool(tb testing.TB) string {
	tb.Helper()
	url, err := sharedDatabase()
	Check(tb, err)
	return url + "&schema=test_" + strings.ToLower(rand.Text())
}

// SharedAddr returns the address in the URLs of [NewSpool].
func SharedAddr() string { return shared.Addr }

// Main runs a package's tests, and then ends the shared server.
func Main(m *testing.M) {
	// These tests mostly wait for takeovers and polls, so more can run at once than
	// there are cores. The command line, which is read later, overrides this.
	_ = flag.Set("test.parallel", "6") // the flag exists, and takes a number
	m.Run()
	if shared == nil {
		return
	}
	if err := shared.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
