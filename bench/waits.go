package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"example.com/mailqueued/client"
	"example.com/mailqueued/internal/testenv/daemon"
	"example.com/mailqueued/internal/testenv/postfix"
	"example.com/mailqueued/mailqueue"
)

func (b *bench) probes(addr string, next *sink) sample {
	return b.repeat(func() float64 { return b.probe(addr, next) })
}

// waitOn returns the wait of fresh mail through a daemon, and how much other mail it delivered meanwhile.
func (b *bench) waitOn(rested bool, options func() daemon.Options) (waits sample, others int) {
	b.scope(func() {
		next := b.startSink(nil)
		d := b.startDaemon(next.addr, options())
		if rested {
			b.awaitRest(d, 3*time.Second)
		}
		waits = b.probes(d.SMTP, next)
		others = int(next.received.Load()) - b.repeats*b.probeCount()
	})
	return waits, others
}

func (b *bench) waits() {
	const work = "p99 wait of fresh mail "
	million, hundredThousand := b.scaled(1_000_000), b.scaled(100_000)
	behind := map[int]sample{}
	for _, n := range []int{0, b.scaled(1000), b.scaled(10_000), hundredThousand, million} {
		behind[n], _ = b.waitOn(true, func() daemon.Options { return daemon.Options{Data: b.preload(delayed(n, 4096), nil)} })
		b.curves.add("mailqueued", n, behind[n].median())
	}
	empty := behind[0]
	postfixBehind, postfixStorm := b.postfixWaits(hundredThousand)
	row(work+"on an empty queue", []string{"mailqueued " + empty.in(" ms"), "Postfix " + postfixBehind[0].in(" ms")})
	row(work+"behind "+count(million)+" delayed",
		[]string{"mailqueued " + behind[million].in(" ms"), "Postfix, behind " + count(hundredThousand) + ": " + postfixBehind[hundredThousand].in(" ms")},
		within(2, "the empty queue", behind[million].over(empty)))

	silent, _ := b.waitOn(true, func() daemon.Options {
		hop := b.startSilentHop()
		return daemon.Options{
			Config: fmt.Sprintf("[[route]]\ndomains = [\"silent.test\"]\nrelay = %q\n", hop),
			Data:   b.preload(backlog{hundredThousand, 4096, func(int) mailqueue.Mail { return addressed(backlogSender, "silent.test") }}, nil),
		}
	})
	row(work+"beside a silent next hop with "+count(hundredThousand), []string{"mailqueued " + silent.in(" ms")},
		within(2, "the empty queue", silent.over(empty)))

	// Stored by a clock two days behind, all of the backlog is due when the daemon starts.
	storm, passed := b.waitOn(false, func() daemon.Options {
		return daemon.Options{Data: b.preload(delayed(million, 4096), func() time.Time { return time.Now().Add(-48 * time.Hour) })}
	})
	if passed >= million && b.scale >= 1 {
		b.check(errors.New("the storm was over before the last probe"))
	}
	row(work+"while "+count(million)+" retries fall due to its next hop",
		[]string{
			fmt.Sprintf("mailqueued %s, delivering %s retries meanwhile", storm.in(" ms"), count(passed)),
			"Postfix, with " + count(hundredThousand) + ": " + postfixStorm.in(" ms"),
		},
		within(10, "the empty queue", storm.over(empty)))
}

func (b *bench) postfixWaits(most int) (behind map[int]sample, storm sample) {
	behind = map[int]sample{}
	b.scope(func() {
		next := b.startSink(nil)
		p, queued := b.startPostfix(next.addr, false), 0
		for _, n := range []int{0, most / 100, most / 10, most} {
			b.deferInPostfix(p, backlogSender, n-queued)
			queued, behind[n] = n, b.probes(p.Addr, next)
			b.curves.add("Postfix", n, behind[n].median())
		}
		b.postfixAdmin(p, "postqueue", "-f")
		storm = sample{b.probe(p.Addr, next)} // there is one storm, and a probe may wait for most of it
	})
	return behind, storm
}

func (b *bench) deferInPostfix(p *postfix.Instance, sender string, mails int) {
	if mails > 0 {
		b.smtpSource(p.Addr, sender, headline, mails)
		b.postfixAdmin(p, "postsuper", "-H", "ALL")
	}
}

func (b *bench) postfixAdmin(p *postfix.Instance, program string, args ...string) string {
	output, err := p.Run(program, args...)
	b.check(err)
	return output
}

// lateness measures at a consumer over HTTP, so it includes the way there.
func (b *bench) lateness() {
	mails := max(b.scaled(10_000), 100)
	var commit sample
	earliest := time.Hour
	late := b.repeat(func() float64 {
		d := b.startDaemon("", daemon.Options{})
		queue := b.connect(d).Queue("bench")
		var mu sync.Mutex
		var lateness sample
		b.handleRemotely(queue, func(_ context.Context, lease *client.Lease) error {
			late := time.Since(lease.Started)
			mu.Lock()
			defer mu.Unlock()
			lateness, earliest = append(lateness, millis(late)), min(earliest, late)
			return nil
		})
		first, body := time.Now().Add(2*time.Second), string(message(4096))
		b.check(spread(mails, producers, func(i int) error {
			_, err := queue.Enqueue(b.ctx, mailqueue.Mail{NotBefore: first.Add(time.Duration(i) * time.Millisecond)}, strings.NewReader(body))
			return err
		}))
		took, commits := b.commits(d)
		b.sleep(time.Until(first.Add(time.Duration(mails) * time.Millisecond)))
		b.until("the last due mail", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return len(lateness) == mails
		})
		allTook, allCommits := b.commits(d)
		commit = append(commit, 1000*(allTook-took)/(allCommits-commits))
		return lateness.percentile(0.99)
	})
	row("Scheduler lateness at 1,000 due mails a second", []string{"p99 " + late.in(" ms"), "one commit " + commit.in(" ms")},
		within(10, "one commit", late.over(commit)), verdict{"never early", "the least was " + number(millis(earliest)) + " ms", earliest >= 0})
}

var commitMetrics = regexp.MustCompile(`mailqueue_commit_duration_seconds_sum (\S+)\nmailqueue_commit_duration_seconds_count (\S+)`)

// commits returns the seconds that a daemon has spent in commits, and their number.
func (b *bench) commits(d *daemon.Daemon) (seconds, n float64) {
	request, err := http.NewRequestWithContext(b.ctx, http.MethodGet, d.URL+"/metrics", nil)
	b.check(err)
	request.Header.Set("Authorization", "Bearer "+d.Token)
	response, err := http.DefaultClient.Do(request)
	b.check(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	b.check(err)
	match := commitMetrics.FindStringSubmatch(string(text))
	if match == nil {
		b.check(errors.New("/metrics has no commit duration"))
	}
	seconds, err = strconv.ParseFloat(match[1], 64)
	b.check(err)
	n, err = strconv.ParseFloat(match[2], 64)
	b.check(err)
	return seconds, n
}
