package scheduler

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"
)

// A Schedule lists the waits between attempts. The last one repeats.
type Schedule []time.Duration

const maxScheduleSteps = 1000

// ParseSchedule reads a list such as "1m,5m,3*10m,1h", where 3*10m stands for
// three waits of ten minutes. Waits are positive, and at most 1,000.
func ParseSchedule(text string) (Schedule, error) {
	var schedule Schedule
	for step := range strings.SplitSeq(text, ",") {
		repeats := 1
		if count, wait, repeated := strings.Cut(step, "*"); repeated {
			n, err := strconv.Atoi(strings.TrimSpace(count))
			if err != nil || n < 1 {
				return nil, fmt.Errorf("bad repeat count in %q: write it like 3*10m", step)
			}
			repeats, step = n, wait
		}
		wait, err := ParseDuration(step)
		if err != nil {
			return nil, err
		}
		if wait <= 0 {
			return nil, fmt.Errorf("bad wait %q: it must be longer than zero", step)
		}
		if repeats > maxScheduleSteps-len(schedule) {
			return nil, fmt.Errorf("the schedule has more than %d waits; the last one repeats by itself", maxScheduleSteps)
		}
		for range repeats {
			schedule = append(schedule, wait)
		}
	}
	return schedule, nil
}

// Wait returns how long to wait after the given number of failed attempts,
// counting from 1. It adds up to 10% at random, so that what failed together
// does not come back together. An empty schedule waits a minute.
func (s Schedule) Wait(failures int) time.Duration {
	wait := time.Minute
	if len(s) > 0 {
		wait = max(s[min(max(failures, 1), len(s))-1], 0)
	}
	return wait + min(rand.N(wait/10+1), Forever-wait)
}

// String writes the schedule in the form that [ParseSchedule] reads.
func (s Schedule) String() string {
	steps := make([]string, len(s))
	for i, wait := range s {
		steps[i] = FormatDuration(wait)
	}
	return strings.Join(steps, ",")
}
