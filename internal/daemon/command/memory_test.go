package command

import (
	"context"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"

	"example.com/mailqueued/internal/testenv"
)

func TestHeadroom(t *testing.T) {
	const mib = 1 << 20
	for live, want := range map[uint64]int{0: 1600, 16 * mib: 400, 64 * mib: 100, 128 * mib: 50, 4096 * mib: 50} {
		if got := gcPercent(live); got != want {
			t.Errorf("a heap of %d bytes gets GOGC=%d, want %d", live, got, want)
		}
	}
}

func TestMemoryIsReleasedAFewTimesAfterABurst(t *testing.T) {
	var watch restWatch
	for _, step := range []struct {
		allocatedMiB  uint64
		busy, release bool
	}{
		{40, true, false}, {50, true, false},
		{51, false, true}, {51, false, true}, {51, false, true}, {52, false, true}, {52, false, false},
		{60, true, false}, {61, false, false},
	} {
		if busy, release := watch.look(step.allocatedMiB << 20); busy != step.busy || release != step.release {
			t.Errorf("got busy %t and release %t, want %+v", busy, release, step)
		}
	}
}

func limit() uint64 { return readMetric("/gc/gomemlimit:bytes") }

func percent() uint64 { return readMetric("/gc/gogc:percent") }

func TestThePacerFollowsTheHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	t.Setenv("GOMEMLIMIT", "")
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	var pacer sync.WaitGroup
	defer pacer.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	pacer.Go(func() { paceCollector(ctx) })

	ballast := make([]byte, 256<<20)
	testenv.Eventually(t, "little headroom for a large heap", func() bool {
		runtime.GC()
		return percent() == minPercent && limit() > usualMemory && limit() < 2*usualMemory
	})
	runtime.KeepAlive(ballast)
	testenv.Eventually(t, "much headroom for a small heap", func() bool { runtime.GC(); return percent() > 400 && limit() == usualMemory })
}

func TestThePacerLeavesGOGCAlone(t *testing.T) {
	t.Setenv("GOGC", "77")
	defer debug.SetGCPercent(debug.SetGCPercent(77))
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	paceCollector(ctx) // returns at once
	if percent() != 77 {
		t.Errorf("GOGC became %d", percent())
	}
}
