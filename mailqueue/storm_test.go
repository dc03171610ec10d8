package mailqueue_test

import (
	"context"
	"testing"
	"time"

	"example.com/mailqueued/mailqueue"
)

// A slowPromoter takes a millisecond for each promotion.
type slowPromoter struct{ mailqueue.Store }

func (s slowPromoter) Promote(ctx context.Context, limit int) (mailqueue.Promotion, error) {
	time.Sleep(time.Millisecond)
	return s.Store.Promote(ctx, limit)
}

func TestAStormGivesWayOnlyToFreshMail(t *testing.T) {
	const mails = 4000
	for name, c := range map[string]struct {
		freshBefore time.Duration // the storm
		meanwhile   int           // fresh mails in each 10 ms
		least, most int64         // promoted after 200 ms
	}{
		"alone":            {freshBefore: time.Minute, least: mails, most: mails},
		"after fresh mail": {freshBefore: time.Second, least: 1200, most: 1400},
		"beside a flood":   {freshBefore: time.Second, meanwhile: 100, least: 2800, most: 3400},
	} {
		t.Run(name, func(t *testing.T) {
			runBench(t, &bench{wrap: func(s mailqueue.Store) mailqueue.Store { return slowPromoter{s} }}, func(b *bench) {
				b.addMany(mails, mail{Delay: c.freshBefore}, "due")
				b.add(mail{}, "fresh")
				b.pass(c.freshBefore)
				for range 20 {
					b.addMany(c.meanwhile, mail{}, "fresh")
					b.pass(10 * time.Millisecond)
				}
				if promoted := mails - must(b.q.Counts(b.ctx)).Scheduled; promoted < c.least || promoted > c.most {
					b.Errorf("%d mails are promoted, want %d to %d", promoted, c.least, c.most)
				}
				b.pass(2 * time.Second)
				b.equal(must(b.q.Counts(b.ctx)).Scheduled, int64(0))
			})
		})
	}
}
