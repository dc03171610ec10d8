//go:build !linux

package testenv

import "syscall"

// ChildAttr puts a server that a test starts in a session of its own.
func ChildAttr(syscall.Signal) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true}
}
