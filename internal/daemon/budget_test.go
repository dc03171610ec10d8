package daemon

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestBudget(t *testing.T) {
	wanted := budget{smtp: 1000, http: 1000, outbound: 512}
	for limit, want := range map[int]budget{
		256:   {smtp: 39, http: 39, outbound: 39, store: 117, short: true},
		4096:  {smtp: 762, http: 762, outbound: 512, store: 2038, short: true},
		65536: {smtp: 1000, http: 1000, outbound: 512, store: 63002},
	} {
		want.limit = limit
		if got, err := wanted.fit(limit, 1); got != want {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
	if _, err := wanted.fit(127, 1); err == nil || !strings.Contains(err.Error(), "at least 128") {
		t.Errorf("a limit of 127 gave %v", err)
	}
}

func TestTheStoreAlwaysKeepsHalf(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		caps := rapid.IntMin(1)
		wanted := budget{smtp: caps.Draw(t, "smtp"), http: caps.Draw(t, "http"), outbound: caps.Draw(t, "outbound")}
		listeners := rapid.IntRange(1, 20).Draw(t, "listeners")
		limit := rapid.IntRange(minDescriptors+perListener*listeners, 1<<20).Draw(t, "limit")
		b, err := wanted.fit(limit, listeners)
		sockets := b.smtp + b.http + b.outbound
		if err != nil || min(b.smtp, b.http, b.outbound) < 1 || b.smtp > wanted.smtp || b.store < sockets ||
			sockets+b.store+spareDescriptors+perListener*listeners != limit {
			t.Fatalf("got %+v, %v", b, err)
		}
	})
}
