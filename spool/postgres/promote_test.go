package postgres

import (
	"fmt"
	"testing"
	"time"

	"example.com/mailqueued/mailqueue"
)

func TestPromotionReachesAGroupBehindAStormAndManyIdleGroups(t *testing.T) {
	t.Parallel()
	n := open(t, newSpool(t))
	now := n.Now()
	n.putMany(500, func(_ int, e *mailqueue.Envelope) { e.Group = "a storm"; dueAt(now.Add(-time.Hour))(e) })
	n.putMany(pageSize+1, func(i int, e *mailqueue.Envelope) { e.Group = fmt.Sprint("idle ", i); dueAt(now.Add(time.Hour))(e) })
	last := n.put(inGroup("last"), dueAt(now.Add(-time.Second)))
	for range 2 {
		promotion, err := n.Promote(t.Context(), 10)
		if must(t, err); promotion.Count != 10 || promotion.Next.After(now) {
			t.Fatalf("got %+v, want 10 mails and more that are due", promotion)
		}
	}
	if !n.isIn(mailqueue.Ready, last.ID) {
		t.Error("the last group waits for the storm")
	}
}

func TestDatabaseClockDecidesWhatIsDue(t *testing.T) {
	t.Parallel()
	n := openWith(t, newSpool(t), still) // a renewal sets the clock
	e := n.put(dueAt(n.Now().Add(time.Hour)))
	n.clock.offset.Add((2 * time.Hour).Microseconds())
	if promotion, err := n.Promote(t.Context(), 10); err != nil || promotion.Count != 0 {
		t.Errorf("a daemon whose clock is ahead got %+v, %v", promotion, err)
	}
	n.put(func(e *mailqueue.Envelope) { e.Placement.Ordered = true }) // which reads the clock
	if now := n.Now(); !now.Before(e.Due) {
		t.Errorf("the daemon's clock stays at %v", now)
	}
}

func TestDaemonsPromoteEachMailOnce(t *testing.T) {
	t.Parallel()
	nodes := openThree(t)
	const mails = 300
	nodes[0].putMany(mails, func(_ int, e *mailqueue.Envelope) { dueAt(time.UnixMilli(1000))(e) })
	var counts [3]int
	together(nodes, func(i int, n *node) {
		for more := true; more; {
			promotion, err := n.Promote(t.Context(), 10)
			must(t, err)
			counts[i], more = counts[i]+promotion.Count, !promotion.Next.IsZero()
		}
	})
	if counts[0]+counts[1]+counts[2] != mails {
		t.Errorf("the daemons promoted %v of %d mails", counts, mails)
	}
	nodes[0].hears("of all mail", func() bool { return nodes[0].counts.Ready == mails && nodes[0].counts.Scheduled == 0 })
}
