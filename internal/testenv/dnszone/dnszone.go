// Package dnszone is a name server for tests, on loopback.
package dnszone

import (
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"
)

// A Server answers from a zone, over UDP and TCP.
type Server struct {
	Addr string
	// Queries counts what it was asked.
	Queries atomic.Int64

	records []dns.RR
	tamper  func(*dns.Msg) bool
}

// Start serves the records of a zone file until the test ends. It follows no
// aliases. tamper, unless nil, may change each response, or return false to drop it.
func Start(tb testing.TB, zone string, tamper func(*dns.Msg) bool) *Server {
	tb.Helper()
	s := &Server{tamper: tamper}
	parser := dns.NewZoneParser(strings.NewReader("$TTL 60\n"+strings.ReplaceAll(zone, "\t", "")+"\n"), ".", "")
	for record, ok := parser.Next(); ok; record, ok = parser.Next() {
		s.records = append(s.records, record)
	}
	if err := parser.Err(); err != nil {
		tb.Fatal(err)
	}
	for _, server := range s.listen(tb) {
		started := make(chan struct{})
		server.Handler, server.NotifyStartedFunc = s, func() { close(started) }
		go func() { _ = server.ActivateAndServe() }()
		<-started
		tb.Cleanup(func() { _ = server.Shutdown() })
	}
	return s
}

// listen finds a port that is free for both protocols.
func (s *Server) listen(tb testing.TB) []*dns.Server {
	for {
		tcp, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			tb.Fatal(err)
		}
		s.Addr = tcp.Addr().String()
		if udp, err := net.ListenPacket("udp", s.Addr); err == nil {
			return []*dns.Server{{Listener: tcp}, {PacketConn: udp}}
		}
		_ = tcp.Close()
	}
}

// ServeDNS implements [dns.Handler].
func (s *Server) ServeDNS(w dns.ResponseWriter, request *dns.Msg) {
	s.Queries.Add(1)
	question := request.Question[0]
	response := new(dns.Msg).SetRcode(request, dns.RcodeNameError)
	response.RecursionAvailable = true
	for _, record := range s.records {
		header := record.Header()
		if header.Rrtype == dns.TypeSOA {
			response.Ns = append(response.Ns, dns.Copy(record))
		}
		if strings.EqualFold(header.Name, question.Name) {
			response.Rcode = dns.RcodeSuccess
			if header.Rrtype == question.Qtype || header.Rrtype == dns.TypeCNAME {
				response.Answer = append(response.Answer, dns.Copy(record))
			}
		}
	}
	if w.LocalAddr().Network() == "udp" {
		response.Truncate(dns.MinMsgSize)
	}
	if s.tamper == nil || s.tamper(response) {
		_ = w.WriteMsg(response)
	}
}
