//go:build !linux

package disk

import (
	"errors"

	"golang.org/x/sys/unix"
)

func allocate(int, int64) error { return errors.ErrUnsupported }

func readAhead(int, int64) {}

func privileged(*unix.Statfs_t) int64 { return 0 }
