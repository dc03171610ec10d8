package scheduler

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strings"
	"time"
)

// Forever is the longest duration, about 292 years. Longer ones saturate to it.
const Forever = time.Duration(math.MaxInt64)

const day = 24 * time.Hour

var (
	durationTerm = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h|d|w)`)
	units        = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond,
		"s": time.Second, "m": time.Minute, "h": time.Hour, "d": day, "w": 7 * day,
	}
)

// ParseDuration reads durations such as "500ms", "90s", "1h30m", "5d" and "2w".
// Every number but a lone 0 needs a unit. A value beyond [Forever] saturates.
func ParseDuration(text string) (time.Duration, error) {
	const longest = 256 // keeps the exact arithmetic below cheap
	rest, negative := strings.CutPrefix(strings.TrimSpace(text), "-")
	if rest == "0" {
		return 0, nil
	}
	total := new(big.Rat)
	for first := true; first || rest != ""; first = false {
		term := durationTerm.FindStringSubmatch(rest)
		if term == nil || len(text) > longest {
			return 0, fmt.Errorf("bad duration %.40q: write a number and a unit, such as 500ms, 90s, 15m, 4h or 5d", text)
		}
		number, _ := new(big.Rat).SetString(term[1]) // the pattern admits only decimals
		total.Add(total, number.Mul(number, big.NewRat(int64(units[term[2]]), 1)))
		rest = rest[len(term[0]):]
	}
	d := Forever
	if nanos := new(big.Int).Quo(total.Num(), total.Denom()); nanos.IsInt64() {
		d = time.Duration(nanos.Int64())
	}
	if negative {
		d = -d
	}
	return d, nil
}

// FormatDuration writes d exactly, in the form that [ParseDuration] reads.
func FormatDuration(d time.Duration) string {
	if d == 0 {
		return "0s"
	}
	var text strings.Builder
	if d < 0 {
		text.WriteByte('-')
		d = -max(d, -Forever)
	}
	for _, unit := range []string{"d", "h", "m", "s", "ms", "us", "ns"} {
		if n := d / units[unit]; n > 0 {
			fmt.Fprintf(&text, "%d%s", int64(n), unit)
			d %= units[unit]
		}
	}
	return text.String()
}
