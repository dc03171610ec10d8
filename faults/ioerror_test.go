//go:build linux

package faults

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/daemon"
)

// failSync has the nth such call of each of the daemon's threads fail. trace waits
// for the daemon to end, and returns its syncs and writes.
func (tr *trial) failSync(call string, n int) (trace func() string) {
	path := filepath.Join(tr.t.TempDir(), "trace")
	tracer := exec.Command(testenv.Need(tr.t, "strace", "strace"), "-f", "-p", fmt.Sprint(tr.daemon.Pid()), "-s", "80", "-o", path,
		"-e", "trace=write,"+call, "-e", fmt.Sprintf("inject=%s:error=EIO:when=%d", call, n))
	messages, err := tracer.StderrPipe()
	check(tr.t, err)
	check(tr.t, tracer.Start())
	if line, _ := bufio.NewReader(messages).ReadString('\n'); !strings.Contains(line, "attached") {
		tr.t.Fatalf("strace says: %s", line)
	}
	return func() string {
		_ = tracer.Wait() // the trace shows whether it worked
		text, err := os.ReadFile(path)
		check(tr.t, err)
		return string(text)
	}
}

// failAndResume sends mail until a sync has failed, and returns what the daemon did after that.
func (tr *trial) failAndResume(call string, n int) (after string) {
	t := tr.t
	check(t, tr.send(4096))
	logged := len(tr.daemon.Log())
	trace := tr.failSync(call, n)
	testenv.Eventually(t, "a refusal", func() bool { return tr.send(1<<20) != nil })
	tr.faults++
	if err := tr.daemon.Wait(); err == nil || !strings.Contains(err.Error(), "exit status") {
		t.Errorf("the daemon ended with %v", err)
	}
	if log := tr.daemon.Log()[logged:]; !strings.Contains(log, "input/output error") || strings.Contains(log, "goroutine ") {
		t.Errorf("the daemon does not say why it ended:\n%s", log)
	}
	_, after, failed := strings.Cut(trace(), "(INJECTED)")
	if !failed {
		t.Error("no sync has failed")
	}
	tr.resume()
	return after
}

func TestNothingIsAcknowledgedAfterAFailedSync(t *testing.T) {
	slow(t)
	t.Parallel()
	tr := newTrial(t, daemon.Options{})
	check(t, tr.api.SetRule(t.Context(), pauseAll))
	for round := range scale(4, 12) {
		if after := tr.failAndResume("fdatasync", round+1); strings.Contains(strings.ToLower(after), "queued as") {
			t.Errorf("after the failed sync came:\n%s", after)
		}
	}
	check(t, tr.api.RemoveRule(t.Context(), pauseAll))
	tr.conclude("failed sync", "of the journal")
}

// A checkpoint syncs the value log, whose failure Badger only logs, and then the write-ahead log.
// Each round has a new spool, so that the failure cannot hit a compaction.
func TestAFailedCheckpointLosesNothing(t *testing.T) {
	slow(t)
	t.Parallel()
	for round := range scale(2, 4) {
		tr := newTrial(t, daemon.Options{})
		check(t, tr.api.SetRule(t.Context(), pauseAll))
		tr.failAndResume("msync", round+1)
		check(t, tr.api.RemoveRule(t.Context(), pauseAll))
		tr.conclude(fmt.Sprint("failed checkpoint ", round+1), "")
	}
}
