// Package daemon runs the built mailqueued as a process on free loopback ports,
// for tests and benchmarks.
package daemon

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/mailqueued/internal/testenv"
)

// Hostname is the daemon's --hostname, unless Args give another.
const Hostname = "mailqueued.test"

// Options describe how to run the daemon. They may be changed between runs.
type Options struct {
	// Args come after, and so override, --data, --smtp, --http and --hostname.
	Args []string
	// Config is the text of a config file, which is written anew at each start and reload.
	Config string
	// Env adds to the environment, from which MAILQUEUED_* variables are removed.
	Env []string
	// Data is the data folder. The default is a new one.
	Data string
	// Wrapper is a command that executes the daemon in its own place, such as
	// {"prlimit", "--nofile=256"}.
	Wrapper []string
	// Program is the binary. The default is built from the checkout.
	Program string
}

// A Daemon is a mailqueued that keeps its addresses and data from run to run.
type Daemon struct {
	Options
	// SMTP and HTTP are its addresses, and URL is the base of its API.
	SMTP, HTTP, URL string
	Token           string

	dir     string
	ports   []func()      // each releases one
	notices *net.UnixConn // takes the place of systemd
	process *exec.Cmd
	exited  chan struct{}
	exitErr error
}

// Start runs the daemon until the test ends, and shows its log if the test fails.
func Start(tb testing.TB, opts Options) *Daemon {
	tb.Helper()
	d, err := Launch(opts)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Logf("mailqueued's log:\n%s", testenv.Tail(d.Log()))
		}
		if err := d.Close(); err != nil {
			tb.Error(err)
		}
	})
	return d
}

// Launch is [Start] for use outside tests. The caller closes the daemon.
func Launch(opts Options) (*Daemon, error) {
	if opts.Program == "" {
		programs, err := testenv.BuildCommands()
		if err != nil {
			return nil, err
		}
		opts.Program = filepath.Join(programs, "mailqueued")
	}
	dir, err := os.MkdirTemp("", "mailqueued") // short enough for a Unix socket
	if err != nil {
		return nil, err
	}
	if opts.Data == "" {
		opts.Data = filepath.Join(dir, "data")
	}
	d := &Daemon{Options: opts, dir: dir}
	for _, addr := range []*string{&d.SMTP, &d.HTTP} {
		reserved, release, err := testenv.ReserveAddr()
		if err != nil {
			return nil, errors.Join(err, d.Close())
		}
		*addr, d.ports = reserved, append(d.ports, release)
	}
	if err := d.Resume(); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Resume starts a daemon that has been stopped or killed, and waits until it is
// ready. If it exits instead, the error has its log.
func (d *Daemon) Resume() error {
	if err := errors.Join(d.listenForNotices(), d.writeConfig()); err != nil {
		return err
	}
	if err := d.spawn(); err != nil {
		return err
	}
	status, err := d.awaitReady()
	if err != nil {
		return err
	}
	for field := range strings.FieldsSeq(status) {
		if addr, ok := strings.CutPrefix(field, "smtp://"); ok {
			d.SMTP = addr
		} else if scheme, addr, _ := strings.Cut(field, "://"); strings.HasPrefix(scheme, "http") {
			d.HTTP, d.URL = addr, field
		}
	}
	token, err := os.ReadFile(filepath.Join(d.Data, "token"))
	d.Token = strings.TrimSpace(string(token))
	return err
}

func (d *Daemon) spawn() error {
	log, err := os.OpenFile(filepath.Join(d.dir, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	args := slices.Concat(d.Wrapper, []string{
		d.Program, "--config", d.ConfigFile(), "--data", d.Data, "--smtp", d.SMTP, "--http", d.HTTP, "--hostname", Hostname,
	}, d.Args)
	process := exec.Command(args[0], args[1:]...)
	process.Env = slices.Concat(Environ(), []string{"NOTIFY_SOCKET=" + d.notices.LocalAddr().String()}, d.Env)
	process.Stdout, process.Stderr = log, log
	process.SysProcAttr = testenv.ChildAttr(syscall.SIGKILL)
	if err := process.Start(); err != nil {
		return err
	}
	exited, notices := make(chan struct{}), d.notices
	d.process, d.exited = process, exited
	go func() {
		d.exitErr = process.Wait()
		notices.Close()
		close(exited)
	}()
	return nil
}

// Environ returns this process's environment without what would configure a daemon.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "MAILQUEUE") || strings.HasPrefix(entry, "NOTIFY_SOCKET=") ||
			strings.HasPrefix(entry, "STATE_DIRECTORY=")
	})
}

func (d *Daemon) listenForNotices() (err error) {
	path := filepath.Join(d.dir, "notify")
	_ = os.Remove(path) // left by the previous run
	d.notices, err = net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path, Net: "unixgram"})
	return err
}

// awaitReady returns the status that comes with the daemon's next READY=1.
func (d *Daemon) awaitReady() (string, error) {
	_ = d.notices.SetReadDeadline(time.Now().Add(testenv.Patience))
	for buffer := make([]byte, 4096); ; {
		n, err := d.notices.Read(buffer)
		if err != nil {
			d.Kill()
			return "", fmt.Errorf("mailqueued did not get ready (%w):\n%s", d.exitErr, testenv.Tail(d.Log()))
		}
		if status, ok := strings.CutPrefix(string(buffer[:n]), "READY=1\nSTATUS="); ok {
			return status, nil
		}
	}
}

// ConfigFile returns the path of the config file.
func (d *Daemon) ConfigFile() string { return filepath.Join(d.dir, "mailqueued.toml") }

func (d *Daemon) writeConfig() error { return os.WriteFile(d.ConfigFile(), []byte(d.Config), 0o600) }

// Reload writes the config file, sends SIGHUP, and waits until the daemon has
// taken or refused the file.
func (d *Daemon) Reload(config string) error {
	d.Config = config
	if err := errors.Join(d.writeConfig(), d.Signal(syscall.SIGHUP)); err != nil {
		return err
	}
	_, err := d.awaitReady()
	return err
}

// Pid returns the ID of the current process.
func (d *Daemon) Pid() int { return d.process.Process.Pid }

// Signal sends a signal to the current process.
func (d *Daemon) Signal(signal os.Signal) error { return d.process.Process.Signal(signal) }

// Wait waits for the process to end. The error is nil if its exit code is 0.
func (d *Daemon) Wait() error {
	select {
	case <-d.exited:
		return d.exitErr
	case <-time.After(testenv.Patience):
		d.Kill()
		return errors.New("mailqueued did not exit, and was killed")
	}
}

// Stop sends SIGTERM and waits.
func (d *Daemon) Stop() error {
	_ = d.Signal(syscall.SIGTERM) // Wait tells how it ended, if it already has
	return d.Wait()
}

// Kill sends SIGKILL and waits.
func (d *Daemon) Kill() {
	if d.process != nil {
		_ = d.Signal(syscall.SIGKILL)
		<-d.exited
	}
}

// Restart stops the daemon gracefully and starts it again.
func (d *Daemon) Restart() error {
	if err := d.Stop(); err != nil {
		return err
	}
	return d.Resume()
}

// Close kills the daemon and removes its files, apart from a Data folder of the caller's.
func (d *Daemon) Close() error {
	d.Kill()
	for _, release := range d.ports {
		release()
	}
	return os.RemoveAll(d.dir)
}

// Log returns the output of all runs so far. The daemon writes lines in batches,
// so wait for a line with [testenv.Eventually].
func (d *Daemon) Log() string {
	log, _ := os.ReadFile(filepath.Join(d.dir, "log"))
	return string(log)
}

// ClearLog drops the output so far. The daemon must not be running.
func (d *Daemon) ClearLog() error { return os.Truncate(filepath.Join(d.dir, "log"), 0) }

// ClientEnv returns the variables that lead the admin CLI to this daemon.
func (d *Daemon) ClientEnv() []string {
	return []string{"MAILQUEUE_URL=" + d.URL, "MAILQUEUE_TOKEN=" + d.Token}
}
