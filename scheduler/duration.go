package scheduler

import (
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
)

// Forever is the longest duration, about 292 years. Longer ones saturate to it.
const Forever = time.Duration(math.MaxInt64)

const day = 24 * time.Hour

var units = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond,
	"s": time.Second, "m": time.Minute, "h": time.Hour, "d": day, "w": 7 * day,
}

// ParseDuration reads durations such as "500ms", "90s", "1h30m", "5d" and "2w".
// Every number but a lone 0 needs a unit. A value beyond [Forever] saturates.
func ParseDuration(text string) (time.Duration, error) {
	const longest = 256 // keeps the exact arithmetic below cheap
	rest, negative := strings.CutPrefix(strings.TrimSpace(text), "-")
	if rest == "0" {
		return 0, nil
	}
	var d time.Duration
	for first := true; first || rest != ""; first = false {
		var number, unit string
		number, rest = cutWhile(rest, isDecimal)
		unit, rest = cutWhile(rest, func(c rune) bool { return !isDecimal(c) })
		if strings.Trim(number, ".") == "" || strings.Count(number, ".") > 1 || units[unit] == 0 || len(text) > longest {
			return 0, fmt.Errorf("bad duration %.40q: write a number and a unit, such as 500ms, 90s, 15m, 4h or 5d", text)
		}
		d += min(times(number, units[unit]), Forever-d)
	}
	if negative {
		d = -d
	}
	return d, nil
}

func isDecimal(c rune) bool { return c == '.' || '0' <= c && c <= '9' }

func cutWhile(text string, matches func(rune) bool) (start, rest string) {
	rest = strings.TrimLeftFunc(text, matches)
	return text[:len(text)-len(rest)], rest
}

// times multiplies a unit by a decimal number, exactly.
func times(number string, unit time.Duration) time.Duration {
	if n, err := strconv.ParseInt(number, 10, 64); err == nil && n <= int64(Forever/unit) {
		return time.Duration(n) * unit
	}
	product, _ := new(big.Rat).SetString(number) // the caller admits only decimals
	product.Mul(product, big.NewRat(int64(unit), 1))
	if nanos := new(big.Int).Quo(product.Num(), product.Denom()); nanos.IsInt64() {
		return time.Duration(nanos.Int64())
	}
	return Forever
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
