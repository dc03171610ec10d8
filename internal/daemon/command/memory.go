package command

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// minHeadroom is the garbage that may pile up between collections. By Go's
	// default, a small heap under load would be collected dozens of times a second.
	minHeadroom = 64 << 20
	// minPercent is the headroom of a large heap, as a share of it.
	minPercent = 50
	// restAfter is how long without a collection counts as rest.
	restAfter = 5 * time.Second
	// worthReleasing keeps an idle daemon from answering each of Go's periodic collections with its own.
	worthReleasing = 16 << 20
)

// paceCollector fits the collector's headroom to the heap after each cycle, and
// returns freed memory to the system once a burst is over, until ctx ends. A
// fixed memory limit could do neither: a heap that outgrew it would be collected
// without pause. With GOGC set it does nothing, and GOMEMLIMIT always holds.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	collected := make(chan struct{}, 1)
	rest := time.NewTimer(restAfter)
	defer rest.Stop()
	var allocatedAtRest uint64
	debug.SetGCPercent(gcPercent(readMetric("/gc/heap/live:bytes")))
	signalNextCycle(collected)
	for {
		select {
		case <-ctx.Done():
			return
		case <-collected:
			debug.SetGCPercent(gcPercent(readMetric("/gc/heap/live:bytes")))
			signalNextCycle(collected)
			rest.Reset(restAfter)
		case <-rest.C:
			if allocated := readMetric("/gc/heap/allocs:bytes"); allocated-allocatedAtRest > worthReleasing {
				allocatedAtRest = allocated
				runtime.GC() // a sync.Pool takes two cycles to empty
				debug.FreeOSMemory()
			}
		}
	}
}

// gcPercent returns the GOGC that gives a heap of this size its headroom.
func gcPercent(live uint64) int {
	const smallestHeap = 4 << 20 // Go scales its smallest goal, of this size, by GOGC too
	return int(max(100*minHeadroom/max(live, smallestHeap), minPercent))
}

func signalNextCycle(collected chan<- struct{}) {
	runtime.AddCleanup(new(*byte), func(struct{}) { collected <- struct{}{} }, struct{}{})
}

func readMetric(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
