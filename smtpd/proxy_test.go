package smtpd

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"
)

const relayAttempt = "< 220\n> EHLO client.test\n< 250\n> MAIL FROM:<>\n< 250\n> RCPT TO:<bob@example.org>\n"

func TestProxyNamesTheClient(t *testing.T) {
	f := start(t, Config{TrustedNetworks: append([]netip.Prefix{netip.MustParsePrefix("2001:db8::/32")}, loopback...)})
	addr := f.listen(Service{Proxies: loopback})
	f.dial(addr).talk("> PROXY TCP6 2001:db8::7 2001:db8::25 1000 25\n" + relayAttempt + "< 250").finish()
	queued, received, _ := f.last()
	equal(t, "client", queued.Origin.Client, "2001:db8::7")
	equal(t, received, strings.Contains(received, "([IPv6:2001:db8::7])"), true)

	// The proxy is on a trusted network, but its clients are not.
	f.dial(addr).talk("> PROXY TCP4 192.0.2.7 192.0.2.25 1000 25\n" + relayAttempt + "< 550")
	f.dial(addr).talk("> PROXY UNKNOWN\n" + relayAttempt + "< 550")
	f.dial(addr).talk("> EHLO client.test\n< EOF")
	f.dial(addr).talk("> PROXY TCP4 nonsense\n< EOF")
	f.wantLog("no valid PROXY header")
}

// Delivery judges by the recorded address whether to sign a mail.
func TestAProxyIsNotRecordedAsTheClient(t *testing.T) {
	f := start(t, Config{})
	f.dial(f.listen(Service{Proxies: loopback})).talk("> PROXY UNKNOWN\n" + relayAttempt + "< 550\n> RCPT TO:<postmaster>\n< 250").finish()
	queued, received, _ := f.last()
	equal(t, "client", queued.Origin.Client, "")
	equal(t, received, strings.Contains(received, "(["), false)
}

func TestOnlyProxiesAreBelieved(t *testing.T) {
	f := start(t, Config{TrustedNetworks: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}})
	addr := f.listen(Service{Proxies: []netip.Prefix{netip.MustParsePrefix("198.51.100.1/32")}})
	f.dial(addr).talk("> PROXY TCP4 192.0.2.7 192.0.2.25 1000 25\n< 220\n< 521\n< EOF")
	f.dial(addr).talk(relayAttempt + "< 550")
}

func TestProxyHeaderAndHandshakeInOnePacket(t *testing.T) {
	f := start(t, Config{})
	source := net.TCPAddrFromAddrPort(netip.MustParseAddrPort("192.0.2.7:1000"))
	header, err := proxyproto.HeaderProxyFromAddrs(2, source, source).Format()
	must(t, err)
	c := f.dial(f.listen(Service{Proxies: loopback, TLS: f.cert.Server(), ImplicitTLS: true}))
	c.conn = &prefixedConn{c.conn, header}
	c.handshake().talk(relayAttempt + "< 550\n> RCPT TO:<postmaster>\n< 250").finish()
	queued, _, _ := f.last()
	equal(t, "client", queued.Origin.Client, "192.0.2.7")
}

type prefixedConn struct {
	net.Conn
	prefix []byte
}

func (c *prefixedConn) Write(p []byte) (int, error) {
	_, err := c.Conn.Write(append(c.prefix, p...))
	c.prefix = nil
	return len(p), err
}
