// Package postfix runs a private Postfix on loopback, as a peer for tests and
// benchmarks. It has its own settings and queue, and makes no DNS look-ups.
// Postfix needs root.
package postfix

import (
	"errors"
	"fmt"
	"net"
	"net/textproto"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/testcert"
)

// Hostname is the name under which every instance greets.
const Hostname = "postfix.test"

// Options describe an instance. With none, it takes mail for any address and
// delivers it to one maildir: see [Instance.Mails].
type Options struct {
	// Parent is where the instance's folder is made; the default is the system's
	// temporary folder. The user "postfix" must be able to reach it.
	Parent string
	// Settings override and add to main.cf.
	Settings map[string]string

	// TLS offers STARTTLS with [Instance.Cert].
	TLS bool
	// Users, by name with their passwords, makes STARTTLS and AUTH compulsory.
	Users map[string]string

	// Relay, as IP:PORT, is where all mail goes in place of the maildir.
	Relay string
	// RelayTLS insists on STARTTLS with the relay, without verifying it.
	RelayTLS bool
	// RelayUser and RelayPassword log in to the relay, and imply RelayTLS.
	RelayUser, RelayPassword string
}

// An Instance is a private Postfix.
type Instance struct {
	// Addr is where it takes SMTP.
	Addr string
	// Dir holds all its files, and ConfigDir is the argument of Postfix's -c.
	Dir, ConfigDir string
	// Cert is valid for loopback's names and for [Hostname].
	Cert *testcert.Cert

	releaseAddr func()
	settings    map[string]string
	master      *exec.Cmd
	exited      chan struct{}
}

// Start runs an instance until the test ends, and shows its log if the test fails.
func Start(tb testing.TB, opts Options) *Instance {
	tb.Helper()
	testenv.Need(tb, "postfix", "postfix")
	if len(opts.Users) > 0 || opts.RelayUser != "" {
		testenv.Need(tb, "saslpasswd2", "sasl2-bin libsasl2-modules")
	}
	testenv.NeedRoot(tb)
	p, err := Launch(opts)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Logf("Postfix's log:\n%s", testenv.Tail(p.Log()))
		}
		if err := p.Close(); err != nil {
			tb.Error(err)
		}
	})
	return p
}

// Launch is [Start] for use outside tests. The caller closes the instance.
func Launch(opts Options) (*Instance, error) {
	dir, err := os.MkdirTemp(opts.Parent, "postfix")
	if err != nil {
		return nil, err
	}
	p := &Instance{Dir: dir, ConfigDir: filepath.Join(dir, "etc")}
	if err = p.install(opts); err == nil {
		err = p.Resume()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting Postfix: %w", err), p.Close())
	}
	return p, nil
}

// Resume starts a stopped instance at its old address, and waits for its greeting.
func (p *Instance) Resume() error {
	programs, err := p.Run("postconf", "-h", "daemon_directory")
	if err != nil {
		return err
	}
	// Running master directly saves the seconds that "postfix start" spends on checks.
	master := exec.Command(filepath.Join(strings.TrimSpace(programs), "master"), "-c", p.ConfigDir)
	master.SysProcAttr = testenv.ChildAttr(syscall.SIGTERM)
	if err := master.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.master, p.exited = master, exited
	go func() {
		_ = master.Wait() // it always ends by a signal
		close(exited)
	}()
	deadline := time.After(testenv.Patience)
	for !p.greets() {
		select {
		case <-exited:
			return fmt.Errorf("master has exited:\n%s", p.Log())
		case <-deadline:
			return fmt.Errorf("no greeting on %s:\n%s", p.Addr, p.Log())
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

func (p *Instance) greets() bool {
	conn, err := net.Dial("tcp", p.Addr)
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	_, _, err = textproto.NewConn(conn).ReadResponse(220)
	return err == nil
}

// Stop ends all processes of the instance, and keeps its queue.
func (p *Instance) Stop() {
	if p.master == nil {
		return
	}
	_ = p.master.Process.Signal(syscall.SIGTERM) // master passes it on to its process group
	<-p.exited
	// A child that outlives it could still be creating files when Close removes them.
	_ = syscall.Kill(-p.master.Process.Pid, syscall.SIGKILL)
	p.master = nil
	// A child that is still dying holds the listening socket.
	for deadline := time.Now().Add(testenv.Patience); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		conn, err := net.Dial("tcp", p.Addr)
		if err != nil {
			return
		}
		conn.Close()
	}
}

// Set changes settings of main.cf, and restarts the instance.
func (p *Instance) Set(settings map[string]string) error {
	p.Stop()
	if err := p.writeSettings(settings); err != nil {
		return err
	}
	return p.Resume()
}

// Close stops the instance and removes its files.
func (p *Instance) Close() error {
	p.Stop()
	if p.releaseAddr != nil {
		p.releaseAddr()
	}
	return os.RemoveAll(p.Dir)
}

// Command prepares a program such as postqueue or postsuper to run on this instance.
func (p *Instance) Command(program string, args ...string) *exec.Cmd {
	return exec.Command(locate(program), append([]string{"-c", p.ConfigDir}, args...)...)
}

// Run runs a [Instance.Command] and returns its standard output.
func (p *Instance) Run(program string, args ...string) (string, error) {
	output, err := p.Command(program, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w: %s", program, err, exit.Stderr)
	}
	return string(output), err
}

// Mails returns what is in the maildir. Postfix has given each mail LF line ends,
// and put Return-Path, X-Original-To, Delivered-To and Received in front.
func (p *Instance) Mails() []string { return testenv.Maildir(filepath.Join(p.Dir, "mail", "inbox")) }

// Log returns the instance's log so far.
func (p *Instance) Log() string {
	log, _ := os.ReadFile(filepath.Join(p.Dir, "maillog")) // absent until the first line
	return string(log)
}

// locate finds a program that may be outside PATH.
func locate(program string) string {
	if path, err := exec.LookPath(program); err == nil {
		return path
	}
	return filepath.Join("/usr/sbin", program)
}
