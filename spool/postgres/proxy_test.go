package postgres

import (
	"bytes"
	"net"
	"strings"
	"sync"
	"testing"

	pgenv "example.com/mailqueued/internal/testenv/postgres"
)

// A proxy stands between one Store and the server, and fails as a network can.
type proxy struct {
	url string // the spool's, through the proxy

	mu     sync.Mutex
	thawed chan struct{} // nil unless frozen
	// trigger is some bytes of a request, and fault what happens to the first that has them.
	trigger []byte
	fault   fault
}

type fault int

const (
	none        fault = iota
	loseReply         // the server gets the request, and the connection then breaks
	freezeFirst       // the proxy freezes before it passes the request on
)

func newProxy(t *testing.T, url string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &proxy{url: strings.Replace(url, pgenv.SharedAddr(), listener.Addr().String(), 1)}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		p.thaw()
		listener.Close()
		running.Wait()
	})
	return p
}

func (p *proxy) serve(client net.Conn) {
	defer client.Close()
	backend, err := net.Dial("tcp", pgenv.SharedAddr())
	if err != nil {
		return
	}
	doomed := make(chan struct{})
	var both sync.WaitGroup
	both.Go(func() {
		p.copy(backend, client, func(request []byte) bool {
			if p.faultFor(request) == loseReply {
				close(doomed)
			}
			return true
		})
	})
	p.copy(client, backend, func([]byte) bool {
		select {
		case <-doomed:
			return false
		default:
			return true
		}
	})
	both.Wait()
}

func (p *proxy) copy(to, from net.Conn, pass func([]byte) bool) {
	defer to.Close()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		passes := pass(buffer[:n])
		p.mu.Lock()
		thawed := p.thawed
		p.mu.Unlock()
		if thawed != nil {
			<-thawed
		}
		if err != nil || !passes {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

func (p *proxy) faultFor(request []byte) (f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fault != none && bytes.Contains(request, p.trigger) {
		f, p.fault = p.fault, none
	}
	if f == freezeFirst {
		p.thawed = make(chan struct{})
	}
	return f
}

func (p *proxy) on(trigger string, f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trigger, p.fault = []byte(trigger), f
}

func (p *proxy) freeze() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.thawed = make(chan struct{})
}

func (p *proxy) frozen() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.thawed != nil
}

func (p *proxy) thaw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.thawed != nil {
		close(p.thawed)
		p.thawed = nil
	}
}
