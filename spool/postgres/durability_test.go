package postgres

import (
	"errors"
	"testing"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/mailqueue"
)

// The cases change the settings of the whole server, so they take turns on one of their own.
func TestAcknowledgementsWaitForDiskAndStandby(t *testing.T) {
	t.Parallel()
	server, url := newServer(t)
	reload := func(t *testing.T, name, value string) {
		must(t, errors.Join(server.Exec("ALTER SYSTEM SET "+name+" = '"+value+"'"), server.Exec("SELECT pg_reload_conf()")))
		testenv.Eventually(t, "the server to reload", func() bool {
			var now string
			return server.QueryRow("SHOW "+name, &now) == nil && now == value
		})
	}
	commitsWith := func(t *testing.T, n *node, name, want string) {
		var got string
		if must(t, n.durable.QueryRow(t.Context(), "SHOW "+name).Scan(&got)); got != want {
			t.Errorf("commits run with %s = %s, want %s", name, got, want)
		}
	}

	t.Run("whatever the session starts with", func(t *testing.T) {
		n := open(t, url+"&synchronous_commit=local&idle_session_timeout=1h&statement_timeout=1h")
		commitsWith(t, n, "synchronous_commit", "on")
		commitsWith(t, n, "idle_session_timeout", "0")
		commitsWith(t, n, "statement_timeout", "0")
	})

	t.Run("after a reload", func(t *testing.T) {
		n := open(t, url)
		n.put()
		reload(t, "synchronous_commit", "off")
		commitsWith(t, n, "synchronous_commit", "on")
	})

	t.Run("when the wait is cancelled", func(t *testing.T) {
		n := openWith(t, url+"&client_min_messages=error", still) // a renewal would wait too
		first, repeat := n.newPut(), n.newPut()
		first.IdempotencyKey, first.IdempotentUntil = "key", n.Now().AddDate(0, 0, 1)
		repeat.IdempotencyKey = "key"
		n.put()
		reload(t, "synchronous_standby_names", "absent")
		defer reload(t, "synchronous_standby_names", "")
		cancelled := func(commit func() error) error {
			done := make(chan error, 1)
			go func() { done <- commit() }()
			testenv.Eventually(t, "the commit to wait or end", func() bool {
				var signalled int // only once: a second signal could hit the next statement
				must(t, server.QueryRow(`
					SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity
					WHERE wait_event = 'SyncRep' AND application_name = '`+n.applicationName()+`'`, &signalled))
				return signalled > 0 || len(done) > 0
			})
			return <-done
		}
		testenv.Eventually(t, "commits to wait for the standby", func() bool { // the checkpointer hears of it last
			return cancelled(func() error { return n.commit(mailqueue.Batch{Settings: map[string][]byte{"probe": {1}}}) }) != nil
		})
		if err := cancelled(func() error { return n.commitPuts(first) }); !errors.Is(err, errUnreplicated) {
			t.Errorf("a mail that no standby has got %v", err)
		}
		if err := cancelled(func() error { return n.commitPuts(repeat) }); !errors.Is(err, errUnreplicated) {
			t.Errorf("its repeat got %v", err)
		}
	})
}
