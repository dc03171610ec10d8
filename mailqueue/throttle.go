package mailqueue

// A throttle is the state of one [RuleThrottle]. A group that finds it spent is
// parked, outside the rotations, and the parked groups come back one by one.
type throttle struct {
	broker *Broker
	rule   Rule
	pace   pace
	parked []*group
	alarm  alarm
}

// enforce applies a new set of rules to every group.
func (b *Broker) enforce(rules []Rule) {
	throttles := map[string]*throttle{}
	for _, rule := range rules {
		if rule.Kind != RuleThrottle {
			continue
		}
		name := rule.setting()
		t := &throttle{broker: b, rule: rule, pace: pace{interval: intervalOf(rule.Rate)}}
		if old := b.throttles[name]; old != nil && old.pace.interval == t.pace.interval {
			t.pace = old.pace
		}
		throttles[name] = t
	}
	for _, old := range b.throttles {
		old.alarm.stop()
	}
	b.rules, b.throttles = rules, throttles
	for _, l := range b.leases {
		if l.prefetch.place.Inside() && l.paused() {
			l.recall()
		}
	}
	for _, q := range b.queues {
		for _, g := range q.groups {
			g.applyRules()
			g.update()
		}
		q.wakeIfWanted()
	}
}

func (g *group) applyRules() {
	b := g.queue.broker
	g.paused, g.parked, g.throttle = b.pauseOf(g.queue.name, g.name) != nil, false, b.throttleOf(g.queue.name, g.name)
}

func (b *Broker) pauseOf(queue, group string) *Rule {
	for i := range b.rules {
		if rule := &b.rules[i]; rule.Kind == RulePause && rule.Covers(queue, group) {
			return rule
		}
	}
	return nil
}

func (b *Broker) throttleOf(queue, group string) (slowest *throttle) {
	for _, t := range b.throttles {
		if t.rule.Covers(queue, group) && (slowest == nil || t.rule.Rate < slowest.rule.Rate) {
			slowest = t
		}
	}
	return slowest
}

// passesThrottle reports whether a mail of the group may go now, and parks the group if not.
func (g *group) passesThrottle() bool {
	t := g.throttle
	if t == nil {
		return true
	}
	wait := t.pace.wait()
	if wait == 0 {
		return true
	}
	g.parked = true
	g.update()
	t.parked = append(t.parked, g)
	if !t.alarm.isSet() {
		t.alarm.set(&t.broker.mu, wait, t.unpark)
	}
	return false
}

// unpark lets back as many groups as the pace has mails for. It does not wait to
// see them go, since one may be behind a closed hop.
func (t *throttle) unpark() {
	for n := catchUp/max(t.pace.interval, 1) + 1; n > 0 && len(t.parked) > 0; {
		g := t.parked[0]
		t.parked = t.parked[1:]
		g.parked = false
		g.update()
		g.queue.wakeIfWanted()
		if len(g.lanes) > 0 {
			n--
		}
	}
	if len(t.parked) > 0 {
		t.alarm.set(&t.broker.mu, max(t.pace.interval, catchUp), t.unpark)
	}
}
