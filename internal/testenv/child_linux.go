package testenv

import "syscall"

// ChildAttr puts a server that a test starts in a session of its own, and has it
// sent signal if the test's process dies without cleaning up.
func ChildAttr(signal syscall.Signal) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: signal}
}
