package postgres

import (
	"slices"
	"strings"
	"testing"

	"example.com/mailqueued/mailqueue"
)

func (n *node) check(repair bool) (totals CheckTotals, problems []string) {
	n.t.Helper()
	totals, err := n.Check(n.t.Context(), repair, func(problem string) { problems = append(problems, problem) })
	must(n.t, err)
	return totals, problems
}

func TestCheckFindsDamageAndRepairsWhatIsDerived(t *testing.T) {
	t.Parallel()
	n := open(t, newSpool(t))
	large := n.upload()
	must(t, n.commitPuts(large))
	n.upload()
	flipped, garbled := n.put(), n.put()
	keyed := func(e *mailqueue.Envelope) { e.Key, e.Group = "key", "group" }
	erased, forked := n.put(keyed), n.put()
	next, fork := *forked, *forked
	must(t, n.commit(mailqueue.Batch{Changes: []mailqueue.Change{{Old: forked, New: &next, Forks: []*mailqueue.Envelope{&fork}}}}))
	if totals, problems := n.check(false); totals.Mails != 6 || totals.Bytes <= mailqueue.ChunkSize || problems != nil {
		t.Fatalf("a sound spool gives %+v, %q", totals, problems)
	}

	n.exec(`DELETE FROM chunk WHERE submission = $1 AND n = 1`, submission(large.Last.ID))
	n.exec(`UPDATE chunk SET data = set_byte(data, 0, 0) WHERE submission = $1`, submission(flipped.ID))
	n.exec(`UPDATE mail SET envelope = '' WHERE id = $1`, int64(garbled.ID))
	n.exec(`DELETE FROM mail WHERE id IN ($1, $2)`, int64(erased.ID), int64(fork.ID))
	lasting := []string{
		"mail " + large.Last.ID.String() + ": chunk 1 of its body is missing",
		"mail " + flipped.ID.String() + ": chunk 0 of its body is damaged",
		"mail " + garbled.ID.String() + ": its envelope cannot be read",
	}
	derived := []string{
		`the counters of "q/" differ from its mail`,
		`the counters of "q/group" differ from its mail`,
		"the body of " + forked.ID.String() + " has a wrong count of references",
		"the body of " + erased.ID.String() + " belongs to no mail",
		`the key "q/key" belongs to no mail`,
	}
	for _, step := range []struct {
		repair   bool
		problems []string
		repaired int
	}{{false, slices.Concat(lasting, derived), 0}, {true, slices.Concat(lasting, derived), len(derived)}, {false, lasting, 0}} {
		totals, problems := n.check(step.repair)
		slices.Sort(problems)
		if !slices.Equal(problems, slices.Sorted(slices.Values(step.problems))) || totals.Repaired != int64(step.repaired) {
			t.Fatalf("with repair %v: %+v\n%s", step.repair, totals, strings.Join(problems, "\n"))
		}
	}
	n.hearsReady("group", 0)
	n.put(keyed)
}

func TestCheckFindsNothingWhileMailFlows(t *testing.T) {
	t.Parallel()
	url := newSpool(t)
	busy, checking := open(t, url), open(t, url)
	busy.putMany(300, func(int, *mailqueue.Envelope) {})
	together([]*node{busy, checking}, func(_ int, n *node) {
		for n.rows("mail") > 0 {
			if n == busy {
				must(t, n.removeAll(n.claim(mailqueue.Want{Count: 10})...))
			} else if _, problems := n.check(true); problems != nil {
				t.Errorf("found %q", problems)
			}
		}
	})
}
