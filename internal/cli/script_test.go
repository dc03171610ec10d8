package cli_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/daemon"
	"example.com/mailqueued/internal/testenv/smtpsink"
)

// TestScripts drives the built programs through the scripts in testdata. Each
// script has a next hop of its own at $SINK, a closed port at $NOWHERE, and these commands:
//
//	start [--data DIR] ARG... run a new daemon, and point the CLI and $DATA at it
//	stop, restart             stop that daemon, or stop and start it
//	reload FILE               make FILE its config, and send SIGHUP
//	exits CODE PROGRAM ARG... run a program that must end with CODE
//	await REGEXP ARG...       repeat "mailqueue ARG..." until its output matches
//	keep NAME                 put the last output into a variable
//	delivered N               wait for the next hop's Nth mail, and print it
//	stalled                   wait until the next hop is keeping slow@ waiting
//	relent                    make the next hop take all mail from now on
//	terminal WIDTH COMMAND    run a shell command on a terminal
func TestScripts(t *testing.T) {
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	for name, command := range map[string]func(*world, *testscript.TestScript, []string){
		"start": (*world).start, "stop": (*world).stop, "restart": (*world).restart, "reload": (*world).reload,
		"exits": (*world).exits, "await": (*world).await, "keep": (*world).keep,
		"delivered": (*world).delivered, "stalled": (*world).stalled, "relent": (*world).relent, "terminal": (*world).terminal,
	} {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			if negated {
				ts.Fatalf("%s cannot be negated", name)
			}
			command(ts.Value(worldKey{}).(*world), ts, args)
		}
	}
	testscript.Run(t, testscript.Params{Dir: "testdata", Setup: setUp, Cmds: commands, RequireExplicitExec: true})
}

// A world is the servers of one script.
type world struct {
	tb       testing.TB
	daemon   *daemon.Daemon
	sink     *smtpsink.Sink
	stalling atomic.Bool
	relented atomic.Bool
	unblock  func()
}

type worldKey struct{}

func setUp(env *testscript.Env) error {
	w := newWorld(env.T().(testing.TB))
	env.Values[worldKey{}] = w
	links := w.tb.TempDir()
	for _, name := range []string{"mailqueue", "mailq", "sendmail"} {
		if err := os.Symlink(testenv.Binary(w.tb, "mailqueue"), filepath.Join(links, name)); err != nil {
			return err
		}
	}
	env.Setenv("PATH", links+string(os.PathListSeparator)+env.Getenv("PATH"))
	env.Setenv("SINK", w.sink.Addr)
	env.Setenv("TERM", "xterm")
	// Until a script starts its daemon, nothing may lead to one that happens to run here.
	nowhere := testenv.FreeAddr(w.tb)
	env.Setenv("NOWHERE", nowhere)
	env.Setenv("MAILQUEUE_URL", "http://"+nowhere)
	env.Setenv("MAILQUEUE_SMTP", nowhere)
	env.Setenv("MAILQUEUE_TOKEN", "none")
	return nil
}

// newWorld starts a next hop that answers by the recipient's local part.
func newWorld(tb testing.TB) *world {
	blocked := make(chan struct{})
	w := &world{tb: tb, unblock: sync.OnceFunc(func() { close(blocked) })}
	w.sink = smtpsink.Start(tb, smtpsink.Options{Script: func(step smtpsink.Step) string {
		local, _, _ := strings.Cut(step.Address, "@")
		if step.Verb != "RCPT" || w.relented.Load() {
			return ""
		}
		if local == "slow" {
			w.stalling.Store(true)
			<-blocked
		}
		return map[string]string{
			"later":  "450 4.2.0 Greylisted",
			"slow":   "450 4.2.0 Too slow",
			"nobody": "550 5.1.1 No such user",
			"garish": "450 4.2.0 \x1b[31mred\u009b\u202e",
		}[local]
	}})
	tb.Cleanup(w.unblock)
	return w
}

func (w *world) start(ts *testscript.TestScript, args []string) {
	options := daemon.Options{Config: "# No settings yet.\n", Data: ts.MkAbs("data")}
	if len(args) >= 2 && args[0] == "--data" {
		options.Data, args = ts.MkAbs(args[1]), args[2:]
	}
	options.Args = args
	w.daemon = daemon.Start(w.tb, options)
	ts.Setenv("DATA", options.Data)
	ts.Setenv("MAILQUEUE_URL", w.daemon.URL)
	ts.Setenv("MAILQUEUE_TOKEN", w.daemon.Token)
	ts.Setenv("MAILQUEUE_SMTP", w.daemon.SMTP)
}

func (w *world) stop(ts *testscript.TestScript, _ []string)    { ts.Check(w.daemon.Stop()) }
func (w *world) restart(ts *testscript.TestScript, _ []string) { ts.Check(w.daemon.Restart()) }

func (w *world) reload(ts *testscript.TestScript, args []string) {
	ts.Check(w.daemon.Reload(os.Expand(ts.ReadFile(args[0]), ts.Getenv)))
}

func (w *world) exits(ts *testscript.TestScript, args []string) {
	code := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("the exit code is %d, want %s", code, args[0])
	}
}

func (w *world) await(ts *testscript.TestScript, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	testenv.Eventually(w.tb, fmt.Sprintf("%q from mailqueue %q", args[0], args[1:]), func() bool {
		return ts.Exec("mailqueue", args[1:]...) == nil && pattern.MatchString(ts.ReadFile("stdout"))
	})
}

func (w *world) keep(ts *testscript.TestScript, args []string) {
	ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
}

func (w *world) delivered(ts *testscript.TestScript, args []string) {
	n, err := strconv.Atoi(args[0])
	ts.Check(err)
	mail := w.sink.Wait(w.tb, n)[n-1]
	fmt.Fprintf(ts.Stdout(), "<%s> to %s\n%s", mail.From, strings.Join(mail.To, " "), strings.ReplaceAll(mail.Data, "\r\n", "\n"))
}

func (w *world) stalled(*testscript.TestScript, []string) {
	testenv.Eventually(w.tb, "the next hop to stall", w.stalling.Load)
}

func (w *world) relent(*testscript.TestScript, []string) {
	w.relented.Store(true)
	w.unblock()
}

func (w *world) terminal(ts *testscript.TestScript, args []string) {
	script := testenv.Need(w.tb, "script", "bsdutils")
	ts.Check(ts.Exec(script, "--quiet", "--command", "stty -onlcr cols "+args[0]+"; "+args[1]+"; echo exit $?", os.DevNull))
}
