package postgres

import (
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"example.com/mailqueued/mailqueue"
	"example.com/mailqueued/spool/internal/record"
)

const countSums = `sum(ready)::bigint, sum(scheduled)::bigint, sum(leased)::bigint, sum(held)::bigint, sum(bytes)::bigint`

func countsDest(c *mailqueue.Counts, more ...any) []any {
	return append([]any{&c.Ready, &c.Scheduled, &c.Leased, &c.Held, &c.Bytes}, more...)
}

// Counts implements [mailqueue.Store].
func (s *Store) Counts(ctx context.Context) (map[string]mailqueue.Counts, error) {
	all := map[string]mailqueue.Counts{}
	var queue string
	var counts mailqueue.Counts
	err := s.query(ctx, `SELECT `+countSums+`, queue FROM lane_total WHERE queue <> $1 GROUP BY queue`,
		[]any{historyQueue}, countsDest(&counts, &queue), func() error {
			all[queue] = counts
			return nil
		})
	return all, err
}

// Groups implements [mailqueue.Store].
func (s *Store) Groups(ctx context.Context, queue string) ([]mailqueue.GroupSummary, error) {
	groups := map[string]mailqueue.GroupSummary{}
	var counts mailqueue.Counts
	var group []byte
	var lastError string
	var head, oldest, due int64
	err := s.query(ctx, `
		SELECT `+countSums+`, grp, max(last_error), coalesce(min(nullif(`+laneHead+`, 0)), 0),
		       (SELECT enqueued FROM mail WHERE `+viaAge+` AND queue = $1 AND grp = l.grp ORDER BY enqueued LIMIT 1),
		       coalesce((SELECT due FROM mail WHERE `+viaGroupDue+` AND queue = $1 AND grp = l.grp ORDER BY due LIMIT 1), 0)
		FROM lane_total AS l WHERE queue = $1
		GROUP BY grp HAVING sum(ready + scheduled + leased + held) > 0`,
		[]any{queue}, countsDest(&counts, &group, &lastError, &head, &oldest, &due), func() error {
			groups[string(group)] = mailqueue.GroupSummary{
				Queue: queue, Group: string(group), Counts: counts, LastError: unstampError(lastError),
				Oldest: record.FromMillis(oldest), ReadySince: record.FromMillis(head / 1000), NextDue: record.FromMillis(due),
			}
			return nil
		})
	if err != nil {
		return nil, err
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b mailqueue.GroupSummary) int { return strings.Compare(a.Group, b.Group) }), nil
}

// Timeline implements [mailqueue.Store]. It reads an index entry for each mail
// that is due before the last bound, and has the rest from the counters.
func (s *Store) Timeline(ctx context.Context, queue string, bounds []time.Time) ([]int64, error) {
	edges := []int64{math.MinInt64}
	for _, bound := range bounds {
		edges = append(edges, bound.Add(time.Millisecond-1).UnixMilli()) // rounded up, as due times are whole
	}
	var counts []int64
	var rest int64
	err := s.query(ctx, `
		SELECT ARRAY(SELECT (SELECT count(*) FROM mail WHERE `+viaDue+` AND queue = $1 AND due >= low AND due < high)
		             FROM unnest($2::bigint[], $3::bigint[]) AS span (low, high)),
		       (SELECT coalesce(sum(scheduled), 0)::bigint FROM lane_total WHERE queue = $1)`,
		[]any{queue, edges[:len(bounds)], edges[1:]}, []any{&counts, &rest}, func() error { return nil })
	if err != nil {
		return nil, err
	}
	for _, count := range counts {
		rest -= count
	}
	return append(counts, rest), nil
}
