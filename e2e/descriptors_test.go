package e2e

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/daemon"
	"example.com/mailqueued/internal/testenv/smtpsink"
)

// crowd opens n connections and keeps them. It returns how many first lines begin with each status.
func crowd(t *testing.T, addr, request string, n int) (statuses map[string]int, leave func()) {
	t.Helper()
	var conns []net.Conn
	statuses = map[string]int{}
	for range n {
		conn, err := net.Dial("tcp", addr)
		check(t, err)
		conns = append(conns, conn)
		check(t, conn.SetDeadline(time.Now().Add(testenv.Patience)))
		fmt.Fprint(conn, request)
		line, _ := bufio.NewReader(conn).ReadString('\n')
		statuses[fmt.Sprintf("%.3s", strings.TrimPrefix(line, "HTTP/1.1 "))]++
	}
	return statuses, func() {
		for _, conn := range conns {
			conn.Close()
		}
	}
}

func TestAFloodOfConnectionsLeavesTheStoreItsDescriptors(t *testing.T) {
	t.Parallel()
	const limit, offered = 256, 1000
	sink := smtpsink.Start(t, smtpsink.Options{})
	d := daemon.Start(t, daemon.Options{
		Args:    []string{"--relay", sink.Addr},
		Wrapper: []string{testenv.Need(t, "prlimit", "util-linux"), fmt.Sprint("--nofile=", limit)},
	})
	early := greet(t, d)
	smtp, leaveSMTP := crowd(t, d.SMTP, "", offered)
	http, leaveHTTP := crowd(t, d.HTTP, "GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n", offered)
	if smtp["220"] < 20 || smtp["220"]+smtp["421"] != offered || http["200"] < 20 || http["200"]+http["503"] != offered {
		t.Errorf("SMTP answered %v, and HTTP %v", smtp, http)
	}
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.Pid()))
	check(t, err)
	if len(open) > limit/2 {
		t.Errorf("%d of %d descriptors are in use", len(open), limit)
	}

	check(t, early.Mail(sender))
	check(t, early.Rcpt("bob@example.net"))
	body, err := early.Data()
	check(t, err)
	check(t, body.Close())
	sink.Wait(t, 1)

	leaveSMTP()
	leaveHTTP()
	testenv.Eventually(t, "room for SMTP", func() bool { return trySend(d, "bob@example.net") == nil })
	testenv.Eventually(t, "room for HTTP", func() bool {
		_, err := connect(t, d).Counts(t.Context())
		return err == nil
	})
}
