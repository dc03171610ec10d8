package cluster

import (
	"strings"
	"testing"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/postgres"
)

func TestCommandsWorkThroughAnyDaemon(t *testing.T) {
	t.Parallel()
	c := newCluster(t, postgres.NewSpool(t)+patient, 2)
	a, b := c.daemons[0], c.daemons[1]
	shows := func(want string, args ...string) {
		t.Helper()
		if got := cli(t, b, args...); !strings.Contains(got, want) {
			t.Errorf("mailqueue %v lacks %q:\n%s", args, want, got)
		}
	}
	cli(t, a, "pause", "d1.example")
	api := connect(t, b)
	testenv.Eventually(t, "the other daemon to have the rule", func() bool {
		rules, err := api.Rules(t.Context())
		return err == nil && len(rules) == 1
	})
	must(t, c.sendOne(a))

	shows("bob@d1.example", "list")
	shows("d1.example", "summary")
	shows("paused", "why", "bob@d1.example")
	shows(`"mails":1,`, "check", "--json")
	cli(t, b, "resume", "d1.example")
	c.drain(a)
	shows("delivered", "why", "bob@d1.example")
}
