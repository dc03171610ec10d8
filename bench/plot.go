package main

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"
)

// curves holds each system's wait of fresh mail, in ms, by backlog. An infinite wait means that the mail did not arrive.
type curves map[string]map[int]float64

func (c curves) add(system string, backlog int, wait float64) {
	if c[system] == nil {
		c[system] = map[int]float64{}
	}
	c[system][backlog] = wait
}

// The plot's area, in pixels, and its axes, in powers of ten.
const (
	left, right, top, bottom  = 70.0, 560.0, 40.0, 320.0
	leastBacklog, mostBacklog = 2, 6 // the first stands for an empty queue
	leastWait, mostWait       = -1, 5
)

func plotX(backlog float64) float64 {
	return left + (right-left)*(max(math.Log10(backlog), leastBacklog)-leastBacklog)/(mostBacklog-leastBacklog)
}

func plotY(wait float64) float64 {
	return bottom - (bottom-top)*(min(max(math.Log10(wait), leastWait), mostWait)-leastWait)/(mostWait-leastWait)
}

func (c curves) svg() []byte {
	var svg bytes.Buffer
	text := func(x, y float64, anchor, colour, words string) {
		fmt.Fprintf(&svg, "<text x=\"%.0f\" y=\"%.0f\" text-anchor=%q fill=%q>%s</text>\n", x, y, anchor, colour, words)
	}
	svg.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 370" font-family="sans-serif" font-size="13">` + "\n")
	svg.WriteString(`<rect width="800" height="370" fill="white"/>` + "\n")
	text(left, 22, "start", "black", "p99 wait of fresh mail, in ms")
	text((left+right)/2, 360, "middle", "black", "delayed mails in the queue")
	for power := leastWait; power <= mostWait; power++ {
		wait := math.Pow10(power)
		fmt.Fprintf(&svg, "<path d=\"M%.0f %.0fH%.0f\" stroke=\"#ddd\"/>\n", left, plotY(wait), right)
		label := number(wait)
		if power == mostWait {
			label = "stuck"
		}
		text(left-8, plotY(wait)+4, "end", "#555", label)
	}
	text(left, bottom+18, "middle", "#555", "0")
	for power := leastBacklog + 1; power <= mostBacklog; power++ {
		text(plotX(math.Pow10(power)), bottom+18, "middle", "#555", number(math.Pow10(power)))
	}
	colours := []string{"#d55e00", "#cc79a7", "#e69f00", "#009e73", "#0072b2", "#56b4e9"}
	for i, system := range slices.Sorted(maps.Keys(c)) {
		colour, points := colours[i%len(colours)], ""
		for _, backlog := range slices.Sorted(maps.Keys(c[system])) {
			x, y := plotX(float64(backlog)), plotY(c[system][backlog])
			points += fmt.Sprintf("%.0f,%.0f ", x, y)
			fmt.Fprintf(&svg, "<circle cx=\"%.0f\" cy=\"%.0f\" r=\"3.5\" fill=%q/>\n", x, y, colour)
		}
		fmt.Fprintf(&svg, "<polyline points=%q fill=\"none\" stroke=%q stroke-width=\"2\"/>\n", points, colour)
		text(right+20, top+20*float64(i)+4, "start", colour, "● "+system)
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
