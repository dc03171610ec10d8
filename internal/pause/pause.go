// Package pause waits in a way that a context can end.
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
