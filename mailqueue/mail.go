package mailqueue

import (
	"io"
	"strings"
	"time"
)

// Limits on one mail.
const (
	MinPriority      = -9
	MaxPriority      = 9
	MaxRecipients    = 10_000
	MaxEnvelopeBytes = 512 << 10 // addresses, attributes and all other text of one submission
	MaxNameBytes     = 255       // a queue name, a group, a key or an idempotency key
)

// A Mail is what a producer says about a body that it enqueues. Every field is
// optional, and addresses are plain strings that the broker does not interpret.
type Mail struct {
	// Sender is empty for the null sender, as on a bounce.
	Sender     string
	Recipients []Recipient
	// Name is the producer's own name for the mail. It need not be unique.
	Name string

	// Priority runs from [MinPriority] to [MaxPriority]. The highest goes first.
	Priority int
	// Group names the mail's destination, tenant or conversation. Groups of one
	// queue take turns.
	Group string
	// Delay and NotBefore keep the mail scheduled until both have passed.
	Delay     time.Duration
	NotBefore time.Time
	// TTL, counted from the enqueue, is how long the mail may wait before it is
	// dead-lettered. The shorter of this and [Policy.TTL] applies.
	TTL time.Duration
	// Key makes the mail replace the waiting mail of its queue that has the same key.
	Key string

	// IdempotencyKey makes a repeated enqueue to the same queue return the first
	// one's ID and store nothing, for IdempotencyWindow (default: 24 hours).
	IdempotencyKey    string
	IdempotencyWindow time.Duration

	Origin Origin
	Params Params
	// Attributes are opaque to the broker, and come back as they went in.
	Attributes map[string]string
}

// A Recipient is one address that a mail has still to reach.
type Recipient struct {
	Address string `json:"address"`
	// Notify and Original are the NOTIFY and ORCPT parameters of RFC 3461, such
	// as "SUCCESS,FAILURE" and "rfc822;ann@example.org", without xtext encoding.
	Notify   string `json:"notify,omitempty"`
	Original string `json:"original,omitempty"`
	// Error is why the last attempt did not reach this recipient.
	Error string `json:"error,omitempty"`
}

// To makes recipients of addresses.
func To(addresses ...string) []Recipient {
	recipients := make([]Recipient, len(addresses))
	for i, address := range addresses {
		recipients[i].Address = address
	}
	return recipients
}

// Domain returns what follows the last "@" of address, in lower case and
// without a final dot, or "" if there is no "@".
func Domain(address string) string {
	at := strings.LastIndexByte(address, '@')
	if at < 0 {
		return ""
	}
	return strings.ToLower(strings.TrimSuffix(address[at+1:], "."))
}

// Origin records who submitted a mail.
type Origin struct {
	Client string `json:"client,omitempty"` // IP address
	Helo   string `json:"helo,omitempty"`
	User   string `json:"user,omitempty"` // authenticated user
	TLS    string `json:"tls,omitempty"`  // version and cipher suite; empty in clear
}

// Params are the parameters of SMTP's MAIL command that travel with a mail.
type Params struct {
	Body       string `json:"body,omitempty"`        // "7BIT" or "8BITMIME" (RFC 6152)
	UTF8       bool   `json:"utf8,omitempty"`        // SMTPUTF8 (RFC 6531)
	Return     string `json:"return,omitempty"`      // RET: "FULL" or "HDRS" (RFC 3461)
	EnvelopeID string `json:"envelope_id,omitempty"` // ENVID, without xtext encoding (RFC 3461)
}

// A Submission is a new mail that another one causes, such as a bounce.
type Submission struct {
	Queue string
	Mail  Mail
	Body  io.Reader
}
