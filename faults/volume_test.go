//go:build linux

package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/mailqueued/internal/testenv"
)

// A volume is an ext4 file system in a file.
type volume struct {
	t          *testing.T
	image, dir string
}

func newVolume(t *testing.T, size string) *volume {
	t.Helper()
	home := t.TempDir()
	v := &volume{t: t, image: filepath.Join(home, "image"), dir: filepath.Join(home, "mount")}
	check(t, os.Mkdir(v.dir, 0o700))
	v.run("mkfs.ext4", "e2fsprogs", "-q", "-b", "4096", "-N", "2048", v.image, size)
	v.mount()
	t.Cleanup(v.unmount)
	return v
}

func (v *volume) run(program, debianPackage string, args ...string) {
	v.t.Helper()
	if output, err := exec.Command(testenv.Need(v.t, program, debianPackage), args...).CombinedOutput(); err != nil {
		v.t.Fatalf("%s: %v: %s", program, err, output)
	}
}

func (v *volume) data() string { return filepath.Join(v.dir, "data") }

// mount takes a loop device that goes away with the mount.
func (v *volume) mount() { v.run("mount", "mount", "-o", "loop", v.image, v.dir) }

func (v *volume) unmount() {
	testenv.Eventually(v.t, "the volume to be free", func() bool { return !errors.Is(unix.Unmount(v.dir, 0), unix.EBUSY) })
}

// cutPower stops the file system where it is: neither its cache nor its journal reaches the disk any more.
func (v *volume) cutPower() {
	const shutDown, noLogFlush = 0x8004587d, 2 // EXT4_IOC_SHUTDOWN, EXT4_GOING_FLAGS_NOLOGFLUSH
	root, err := os.Open(v.dir)
	check(v.t, err)
	defer root.Close()
	check(v.t, unix.IoctlSetPointerInt(int(root.Fd()), shutDown, noLogFlush))
}

func (v *volume) filler() string { return filepath.Join(v.dir, "filler") }

// fillBlocks takes every free block, root's too, as another program would.
func (v *volume) fillBlocks() {
	check(v.t, os.MkdirAll(v.filler(), 0o700))
	file, err := os.OpenFile(filepath.Join(v.filler(), "blocks"), os.O_WRONLY|os.O_CREATE, 0o600)
	check(v.t, err)
	defer file.Close()
	for step := int64(64 << 20); step >= 4096; {
		info, err := file.Stat()
		check(v.t, err)
		if unix.Fallocate(int(file.Fd()), 0, info.Size(), step) != nil {
			step /= 2
		}
	}
}

func (v *volume) fillInodes() {
	check(v.t, os.MkdirAll(v.filler(), 0o700))
	for n := 0; os.WriteFile(filepath.Join(v.filler(), fmt.Sprint(n)), nil, 0o600) == nil; {
		n++
	}
}

func (v *volume) clear() { check(v.t, os.RemoveAll(v.filler())) }

// usage returns the bytes of the blocks that a folder's files have.
func usage(dir string) (bytes int64) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		var stat unix.Stat_t
		if unix.Stat(filepath.Join(dir, entry.Name()), &stat) == nil {
			bytes += stat.Blocks * 512
		}
	}
	return bytes
}
