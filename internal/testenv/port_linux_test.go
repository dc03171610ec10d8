package testenv

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"testing"
)

func TestAFreeAddressStaysReservedBetweenItsServers(t *testing.T) {
	addr := FreeAddr(t)
	// Like the kernel in its search for a free port, this shares with nobody.
	exclusive := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.MustParseAddrPort(addr))}
	for range 2 {
		if _, err := net.Dial("tcp", addr); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("connecting gave %v", err)
		}
		if _, err := exclusive.Dial("tcp", addr); !errors.Is(err, syscall.EADDRINUSE) {
			t.Fatalf("taking the port gave %v", err)
		}
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		listener.Close()
	}
}
