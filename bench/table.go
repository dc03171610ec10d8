package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A sample is the repeats of one measurement.
type sample []float64

// percentile returns the smallest value that the given share of the sample does not exceed.
func (s sample) percentile(share float64) float64 {
	sorted := slices.Sorted(slices.Values(s))
	return sorted[max(int(math.Ceil(share*float64(len(s))))-1, 0)]
}

func (s sample) median() float64 { return s.percentile(0.5) }

// in writes the median with its unit, and the spread.
func (s sample) in(unit string) string {
	if len(s) == 1 {
		return number(s[0]) + unit
	}
	return fmt.Sprintf("%s%s (%s–%s)", number(s.median()), unit, number(slices.Min(s)), number(slices.Max(s)))
}

func (s sample) over(other sample) float64 { return s.median() / other.median() }

func (b *bench) repeat(measure func() float64) (s sample) {
	for range b.repeats {
		b.scope(func() { s = append(s, measure()) })
	}
	return s
}

// number writes three significant digits, or a whole number with commas.
func number(x float64) string {
	if math.Abs(x) < 100 {
		return strconv.FormatFloat(x, 'g', 3, 64)
	}
	digits := strconv.FormatFloat(x, 'f', 0, 64)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func count(n int) string { return number(float64(n)) }

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }

func timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}

// A verdict holds a figure against its target.
type verdict struct {
	target, found string
	met           bool
}

func atLeast(times float64, what string, found float64) verdict {
	return verdict{fmt.Sprintf("%s× %s", number(times), what), number(found) + "×", found >= times}
}

func within(times float64, what string, found float64) verdict {
	return verdict{fmt.Sprintf("within %s× %s", number(times), what), number(found) + "×", found <= times}
}

func atMost(limit float64, unit, when string, found float64) verdict {
	return verdict{fmt.Sprintf("at most %s%s %s", number(limit), unit, when), number(found) + unit, found <= limit}
}

func row(work string, results []string, verdicts ...verdict) {
	var targets, met []string
	for _, v := range verdicts {
		word := "**no**"
		if v.met {
			word = "yes"
		}
		targets, met = append(targets, v.target), append(met, word+", "+v.found)
	}
	fmt.Printf("| %s | %s | %s | %s |\n", work, strings.Join(results, "<br>"), strings.Join(targets, "<br>"), strings.Join(met, "<br>"))
}
