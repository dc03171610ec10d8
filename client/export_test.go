package client

import (
	"context"
	"net"
	"net/http"
)

// DialWith replaces the network, before the first request.
func (c *Client) DialWith(dial func(ctx context.Context, network, addr string) (net.Conn, error)) {
	c.http.Transport.(*http.Transport).DialContext = dial
}
