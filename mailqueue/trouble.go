package mailqueue

import (
	"maps"
	"sync"
	"time"
)

// troubleReminder is how often the log repeats a trouble that lasts.
const troubleReminder = time.Minute

// troubles keeps work that is tried each second from filling the log during an outage.
type troubles struct {
	mu     sync.Mutex
	logged map[string]time.Time
}

// isNews reports whether a trouble should be logged now, and takes it that it then is.
func (t *troubles) isNews(trouble string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.logged, func(_ string, at time.Time) bool { return time.Since(at) >= troubleReminder })
	if _, known := t.logged[trouble]; known {
		return false
	}
	if t.logged == nil {
		t.logged = map[string]time.Time{}
	}
	t.logged[trouble] = time.Now()
	return true
}
