package postgres

import "syscall"

// endWithParent keeps a test that panics or times out from leaving a server behind.
func endWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGQUIT }
