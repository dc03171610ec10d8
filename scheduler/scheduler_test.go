package scheduler_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/mailqueued/scheduler"
)

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "500ms": 500 * time.Millisecond, "90s": 90 * time.Second, "1h30m": 90 * time.Minute, "1.5d": 36 * time.Hour,
		"2w": 14 * 24 * time.Hour, "-5m": -5 * time.Minute, "106215d": 106215 * 24 * time.Hour,
		"999999d": scheduler.Forever, "99999999999999999999999ms": scheduler.Forever, "-999999d": -scheduler.Forever,
	} {
		if got, err := scheduler.ParseDuration(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	if got, err := scheduler.ParseDuration(" 90s "); got != 90*time.Second || err != nil {
		t.Errorf("with spaces around it: got %v, %v", got, err)
	}
	for _, text := range []string{"", "5", "-", "m", "5 m", "5M", "5min", "1h30", "1e3s", "1,5s", "--1s", strings.Repeat("1s", 999)} {
		if got, err := scheduler.ParseDuration(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func FuzzDuration(f *testing.F) {
	for _, seed := range []string{"0", "1d2h3m4s5ms6us7ns", "-999999d", ".5µs"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := scheduler.ParseDuration(text)
		if err != nil {
			return
		}
		if again, err := scheduler.ParseDuration(scheduler.FormatDuration(d)); again != d || err != nil {
			t.Errorf("%v came back as %v, %v", d, again, err)
		}
	})
}

func FuzzSchedule(f *testing.F) {
	for _, seed := range []string{"1m,5m", "3*10m, 5d", "999999d"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		schedule, err := scheduler.ParseSchedule(text)
		if err != nil {
			return
		}
		if again, err := scheduler.ParseSchedule(schedule.String()); !slices.Equal(again, schedule) || schedule.Wait(1) < schedule[0] {
			t.Errorf("%v came back as %v, %v", schedule, again, err)
		}
	})
}

func TestSchedule(t *testing.T) {
	schedule, err := scheduler.ParseSchedule("1m, 2*10m,5d")
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []time.Duration{time.Minute, 10 * time.Minute, 10 * time.Minute, 120 * time.Hour, 120 * time.Hour} {
		seen := map[time.Duration]bool{}
		for range 100 {
			got := schedule.Wait(i + 1)
			if seen[got] = true; got < want || got > want+want/10 {
				t.Fatalf("wait %d is %v, want %v and up to a tenth more", i+1, got, want)
			}
		}
		if len(seen) == 1 {
			t.Errorf("wait %d has no jitter", i+1)
		}
	}
	for _, text := range []string{"", "1m,", "0s", "-1m", "0*1m", "x*1m", "2*", "1001*1m"} {
		if got, err := scheduler.ParseSchedule(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func TestLoopStepsOnlyWhenWorkIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var shift atomic.Int64
		now := func() time.Time { return time.Now().Add(time.Duration(shift.Load())).Round(0) }
		work := []time.Time{start.Add(time.Hour), start.Add(time.Hour), start.Add(9 * time.Hour), {}}
		steps := make(chan time.Duration, 9)
		loop := scheduler.NewLoop(now, func(context.Context) (next time.Time) {
			steps <- time.Since(start)
			next, work = work[0], work[1:]
			return next
		})
		go loop.Run(t.Context())
		synctest.Wait()
		loop.Wake(start.Add(2 * time.Hour)) // later than the timer
		loop.Wake(start.Add(time.Minute))
		time.Sleep(time.Hour + time.Second)
		shift.Store(int64(8 * time.Hour))
		time.Sleep(24 * time.Hour)

		want := []time.Duration{0, time.Minute, time.Hour, time.Hour + 10*time.Second}
		for _, want := range want {
			if got := <-steps; got != want {
				t.Errorf("a step came after %v, want %v", got, want)
			}
		}
		if len(steps) > 0 {
			t.Error("the loop polls")
		}
	})
}
