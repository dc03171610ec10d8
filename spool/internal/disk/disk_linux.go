package disk

import (
	"errors"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

func allocate(fd int, size int64) error {
	for {
		if err := unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, 0, size); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func readAhead(fd int, size int64) {
	const step = 128 << 10 // a longer request may be cut short
	for offset := int64(0); offset < size && unix.Fadvise(fd, offset, step, unix.FADV_WILLNEED) == nil; {
		offset += step
	}
}

// isRoot is false in a user namespace, whose root has no rights on the disk.
var isRoot = sync.OnceValue(func() bool {
	users, _ := os.ReadFile("/proc/self/uid_map")
	return os.Geteuid() == 0 && strings.Join(strings.Fields(string(users)), " ") == "0 0 4294967295"
})

func privileged(stat *unix.Statfs_t) int64 {
	const ownReserve = 4096 // blocks that ext4 keeps even from root
	if stat.Type != unix.EXT4_SUPER_MAGIC || !isRoot() {
		return 0
	}
	return max(int64(stat.Bfree-stat.Bavail)-ownReserve, 0) * int64(stat.Bsize) //nolint:unconvert // Bsize has 32 bits on some machines
}
