package testenv

import (
	"fmt"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// ReserveAddr returns a loopback address that refuses connections until a server
// listens on it, and again after that server has gone. Until release, the kernel
// gives its port to nobody who asks for a free one.
//
// It binds a socket and does not listen. A server may share such a port if it
// sets SO_REUSEADDR, as Go's and all others in these tests do.
func ReserveAddr() (addr string, release func(), err error) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", nil, os.NewSyscallError("socket", err)
	}
	release = sync.OnceFunc(func() { _ = unix.Close(socket) })
	loopback := [4]byte{127, 0, 0, 1}
	var bound unix.Sockaddr
	if err = unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err == nil {
		err = unix.Bind(socket, &unix.SockaddrInet4{Addr: loopback})
	}
	if err == nil {
		bound, err = unix.Getsockname(socket)
	}
	if err != nil {
		release()
		return "", nil, fmt.Errorf("reserving a port: %w", err)
	}
	return netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(bound.(*unix.SockaddrInet4).Port)).String(), release, nil
}
