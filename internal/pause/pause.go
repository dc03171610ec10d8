// Package pause has the two small steps of a background loop: to wait, and to be woken.
package pause

import (
	"context"
	"time"
)

// For waits until d has passed or ctx has ended, and reports whether ctx has lasted.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Nudge fills a one-slot wake channel. It never blocks.
func Nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
