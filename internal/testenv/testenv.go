// Package testenv holds what the tests of several packages share.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// Patience is how long a test waits for something that should happen at once.
// It is long, so that a busy machine fails no test.
const Patience = 60 * time.Second

// Missing skips a test that lacks something, or fails it in CI, where nothing may be missing.
func Missing(tb testing.TB, format string, args ...any) {
	tb.Helper()
	if os.Getenv("CI") == "true" {
		tb.Fatalf(format, args...)
	}
	tb.Skipf(format, args...)
}

// Need returns the path of a program from the named Debian package.
func Need(tb testing.TB, program, debianPackage string) string {
	tb.Helper()
	for _, name := range []string{program, filepath.Join("/usr/sbin", program)} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	Missing(tb, "this test needs %s: apt-get install %s", program, debianPackage)
	return ""
}

// NeedRoot is for tests that start system daemons or mount file systems.
func NeedRoot(tb testing.TB) {
	tb.Helper()
	if os.Geteuid() != 0 {
		Missing(tb, "this test needs root")
	}
}

// Eventually waits until done reports true. It is for conditions outside the
// process, which fake time cannot reach.
func Eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// FreeAddr returns a loopback address on which nothing listens, and keeps it for
// this test: see [ReserveAddr].
func FreeAddr(tb testing.TB) string {
	tb.Helper()
	addr, release, err := ReserveAddr()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(release)
	return addr
}
