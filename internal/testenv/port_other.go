//go:build !linux

package testenv

import "net"

// ReserveAddr returns a loopback address that is free now. Only Linux can keep it so.
func ReserveAddr() (addr string, release func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	return listener.Addr().String(), func() {}, listener.Close()
}
