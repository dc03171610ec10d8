//go:build linux

package faults

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/daemon"
	"example.com/mailqueued/internal/testenv/smtpsink"
	"example.com/mailqueued/mailqueue"
)

// crowd returns a worker that keeps hundreds of connections open, and keeps replacing them.
func crowd(addr, request string, offered *atomic.Int64) worker {
	return func(ctx context.Context, _ *rand.Rand) error {
		for range 300 {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
			if err != nil {
				return err
			}
			defer conn.Close() // all are to stay open until the last is
			offered.Add(1)
			fmt.Fprint(conn, request)
		}
		time.Sleep(100 * time.Millisecond)
		return nil
	}
}

func TestAFloodAtALimitOf256FilesLosesNothing(t *testing.T) {
	t.Parallel()
	const limit = 256
	tr := newTrial(t, daemon.Options{Wrapper: []string{testenv.Need(t, "prlimit", "util-linux"), fmt.Sprint("--nofile=", limit)}})
	stop := tr.load()
	tr.awaitMore(50)
	var offered atomic.Int64
	leave := tr.run(crowd(tr.daemon.SMTP, "", &offered), crowd(tr.daemon.HTTP, "GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n", &offered))
	most := 0
	for goal := tr.count(tr.acknowledged) + scale(200, 10000); tr.count(tr.acknowledged) < goal || offered.Load() < 3000; {
		tr.awaitMore(5)
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", tr.daemon.Pid()))
		check(t, err)
		most = max(most, len(open))
	}
	leave()
	stop()
	if log := tr.daemon.Log(); most > limit-50 || strings.Contains(log, "too many open files") {
		t.Errorf("the daemon ran short, with %d descriptors in use", most)
	}
	tr.api.Close()
	tr.connect()
	testenv.Eventually(t, "the crowd's connections to end", func() bool {
		open, err := tr.tryGauge("mailqueue_http_connections")
		return err == nil && open < 10
	})
	tr.faults = int(offered.Load())
	tr.conclude("connection flood", "at most %d of %d descriptors in use", most, limit)
}

// gauge reads one of the daemon's metrics.
func (tr *trial) gauge(name string) float64 {
	value, err := tr.tryGauge(name)
	check(tr.t, err)
	return value
}

func (tr *trial) tryGauge(name string) (value float64, err error) {
	request, err := http.NewRequestWithContext(tr.t.Context(), http.MethodGet, tr.daemon.URL+"/metrics", nil)
	check(tr.t, err)
	request.Header.Set("Authorization", "Bearer "+tr.daemon.Token)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err
	}
	_, line, _ := bytes.Cut(metrics, []byte("\n"+name+" "))
	_, err = fmt.Sscan(string(line), &value)
	return value, err
}

// halfUpload sends the start of a request and two chunks of a body, and stops there.
func (tr *trial) halfUpload(addr, start string) net.Conn {
	conn, err := net.Dial("tcp", addr)
	check(tr.t, err)
	tr.t.Cleanup(func() { conn.Close() })
	check(tr.t, conn.SetDeadline(time.Now().Add(testenv.Patience)))
	_, _ = conn.Write(append([]byte(start), bodyOf(1, 600<<10)...)) // on a slow machine the daemon may have given up
	tr.faults++
	return conn
}

// awaitGoAhead reads until an SMTP session has reached the body, or has ended.
func awaitGoAhead(conn net.Conn) {
	for replies := bufio.NewScanner(conn); replies.Scan() && !strings.HasPrefix(replies.Text(), "354"); {
		continue
	}
}

func TestSlowAndVanishingPeersLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	dripping := smtpsink.Start(t, smtpsink.Options{Script: smtpsink.On("RCPT", smtpsink.Drip)})
	tr := newTrial(t, daemon.Options{Config: fmt.Sprintf(`
		ingress.idle_timeout = "2s"
		delivery.command_timeout = "500ms"
		route = [{domains = ["example.com"], relay = %q, retry = "1h"}]`, dripping.Addr)})
	goroutines, clients := tr.gauge("go_goroutines"), scale(10, 100)
	const (
		overSMTP = "EHLO test\r\nMAIL FROM:<>\r\nRCPT TO:<bob@example.net>\r\nDATA\r\n"
		overHTTP = "POST /v1/queues/work/mails HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer %s\r\nContent-Length: 9999999\r\n\r\n"
	)
	var vanishing []net.Conn
	for range clients {
		awaitGoAhead(tr.halfUpload(tr.daemon.SMTP, overSMTP)) // stays, silent, until the daemon gives up
		vanishing = append(vanishing, tr.halfUpload(tr.daemon.SMTP, overSMTP))
	}
	for range clients {
		vanishing = append(vanishing, tr.halfUpload(tr.daemon.HTTP, fmt.Sprintf(overHTTP, tr.daemon.Token)))
	}
	stored := func() int64 {
		size, err := tr.api.Backup(t.Context(), io.Discard)
		check(t, err)
		return size
	}
	// On a slow machine the SMTP clients have timed out by now.
	testenv.Eventually(t, "the chunks to be stored", func() bool { return stored() > int64(clients)*mailqueue.ChunkSize })
	// A chunk for each upload, twice that for garbage, and what any daemon needs.
	heap := tr.gauge("go_memstats_heap_inuse_bytes") / 1e6
	if heap > 120+float64(3*clients) {
		t.Errorf("%d uploads take %.0f MB", 3*clients, heap)
	}
	// Sessions keep the time-out that their mail began with, and the sound ones are not to race it.
	check(t, tr.daemon.Reload(strings.Replace(tr.daemon.Config, `ingress.idle_timeout = "2s"`, "", 1)))
	for range 6 {
		check(t, tr.send(256))
	}
	for _, conn := range vanishing {
		conn.Close()
	}
	testenv.Eventually(t, "the dripping hop to be given up", func() bool { return dripping.Count(smtpsink.Greeting) > 0 && dripping.Open() == 0 })
	testenv.Eventually(t, "the chunks to go", func() bool { return stored() < 100<<10 })
	testenv.Eventually(t, "the goroutines to end", func() bool { return tr.gauge("go_goroutines") < goroutines+float64(8) })

	check(t, tr.daemon.Reload(""))
	check(t, tr.apply(t.Context(), mailqueue.ActionFlush, mailqueue.Filter{}))
	tr.conclude("slow and vanishing peers", "%.0f MB of heap", heap)
}
