package testenv

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// Binary returns the path of "mailqueued" or "mailqueue", built from this checkout.
func Binary(tb testing.TB, name string) string {
	tb.Helper()
	dir, err := BuildCommands()
	if err != nil {
		tb.Fatal(err)
	}
	return filepath.Join(dir, name)
}

// BuildCommands builds both programs into the checkout's bin/test folder and
// returns it. All test processes share the folder, so each program is linked once.
var BuildCommands = sync.OnceValues(func() (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	if err := touchSources(root); err != nil {
		return "", err
	}
	dir := filepath.Join(root, "bin", "test")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", err
	}
	build := exec.Command("go", "install", "./cmd/...")
	build.Dir, build.Env = root, append(os.Environ(), "GOBIN="+dir)
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the programs: %w\n%s", err, output)
	}
	return dir, nil
})

// touchSources looks at the programs' sources, so that go test does not reuse a
// result after they change: a test imports none of them.
func touchSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir() && slices.Contains([]string{".git", "bin", "dist", "docs", "james"}, entry.Name()):
			return filepath.SkipDir
		case !entry.IsDir():
			_, err = os.Stat(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

// Root returns the folder of the checkout's go.mod.
func Root() (string, error) {
	dir, err := os.Getwd()
	for err == nil {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
		if dir == filepath.Dir(dir) {
			return "", errors.New("run this inside the checkout: found no go.mod")
		}
		dir = filepath.Dir(dir)
	}
	return "", err
}
