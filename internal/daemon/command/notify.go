package command

import (
	"net"
	"os"
	"time"
)

// notify tells the service manager how the daemon stands, if there is one. See sd_notify(3).
func notify(state string) {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return
	}
	// A manager that cannot be reached will notice by its own time-out.
	conn, err := net.Dial("unixgram", socket)
	if err != nil {
		return
	}
	defer conn.Close()
	_ = conn.SetWriteDeadline(time.Now().Add(5 * time.Second))
	_, _ = conn.Write([]byte(state))
}
