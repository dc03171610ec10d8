package mailqueue

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// ValidateQueueName returns an [*InvalidError] unless name can name a queue: at
// most 255 bytes of UTF-8, without control characters, "/", "*" or ">", and
// neither empty, "." nor "..".
func ValidateQueueName(name string) error { return validateQueue("queue", name) }

func validateQueue(field, name string) error {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/*>") {
		return &InvalidError{field, fmt.Sprintf(`%.60q cannot name a queue: a name is not empty, "." or "..", and has no "/", "*" or ">"`, name)}
	}
	return validateName(field, name)
}

// validateOpenQueue admits the queues that producers and consumers may use.
func validateOpenQueue(field, name string) error {
	if name == TrashQueue {
		return &InvalidError{field, `"trash" keeps deleted mail for restoring, and cannot be used as a queue`}
	}
	return validateQueue(field, name)
}

func validateName(field, name string) error {
	switch {
	case len(name) > MaxNameBytes:
		return &InvalidError{field, fmt.Sprintf("it has %d bytes, and may have %d", len(name), MaxNameBytes)}
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return &InvalidError{field, fmt.Sprintf("%.60q has a control character, or is not UTF-8", name)}
	}
	return nil
}

// validateAddress keeps out what could end a line of a protocol or a header.
func validateAddress(field, address string) error {
	const longest = 1024
	if len(address) > longest {
		return &InvalidError{field, fmt.Sprintf("an address has %d bytes, and may have %d", len(address), longest)}
	}
	if strings.ContainsAny(address, "\x00\r\n") {
		return &InvalidError{field, fmt.Sprintf("%.60q has a line break or a NUL", address)}
	}
	return nil
}

// validate checks what a producer or an import says of a mail.
func (e *Envelope) validate() error {
	if e.Priority < MinPriority || e.Priority > MaxPriority {
		return &InvalidError{"priority", fmt.Sprintf("%d is not between %d and %d", e.Priority, MinPriority, MaxPriority)}
	}
	if len(e.Recipients) > MaxRecipients {
		return fmt.Errorf("%w: it has %d recipients, and may have %d", ErrTooLarge, len(e.Recipients), MaxRecipients)
	}
	if err := validateName("group", e.Group); err != nil {
		return err
	}
	if err := validateAddress("from", e.Sender); err != nil {
		return err
	}
	for _, recipient := range e.Recipients {
		if recipient.Address == "" {
			return &InvalidError{"to", "an address is empty"}
		}
		if err := validateAddress("to", recipient.Address); err != nil {
			return err
		}
	}
	return nil
}

func (m *Mail) validate() error {
	if m.TTL < 0 {
		return &InvalidError{"ttl", "it cannot be negative"}
	}
	if err := validateName("key", m.Key); err != nil {
		return err
	}
	return validateName("idempotency key", m.IdempotencyKey)
}

// validatePairs returns nil if the two lists of a batch are equally long, and
// else an error for each entry of the longer.
func validatePairs(field string, n int, others string, want int) []error {
	if n == want {
		return nil
	}
	return slices.Repeat([]error{&InvalidError{field, fmt.Sprintf("there are %d for %d %s", n, want, others)}}, max(n, want))
}

// validateBulk bounds the envelopes of one submission, so that any change of
// them fits one atomic write.
func validateBulk(envelopes []*Envelope) error {
	const mostParts = 1000
	if len(envelopes) > mostParts {
		return fmt.Errorf("%w: its recipients are in %d domains, and may be in %d", ErrTooLarge, len(envelopes), mostParts)
	}
	total := 0
	for _, e := range envelopes {
		total += e.textBytes()
	}
	if total > MaxEnvelopeBytes {
		return fmt.Errorf("%w: its addresses and attributes have %d bytes, and may have %d", ErrTooLarge, total, MaxEnvelopeBytes)
	}
	return nil
}

// textBytes measures the text that the producer gave.
func (e *Envelope) textBytes() int {
	const perString = 2
	total := 0
	add := func(texts ...string) {
		for _, text := range texts {
			total += perString + len(text)
		}
	}
	add(e.Sender, e.Name, e.Group, e.Key, e.MessageID, e.Origin.Client, e.Origin.Helo, e.Origin.User, e.Origin.TLS,
		e.Params.Body, e.Params.Return, e.Params.EnvelopeID)
	for _, r := range e.Recipients {
		add(r.Address, r.Notify, r.Original)
	}
	for name, value := range e.Attributes {
		add(name, value)
	}
	return total
}

// Caps on the text that attempts and operators add to an envelope.
const (
	maxReplyBytes      = 512
	maxRepliesBytes    = 256 << 10 // of all recipients together
	maxTranscriptBytes = 2 << 10
)

// replyBytes is the room for each reply of a mail with so many recipients.
func replyBytes(recipients int) int { return min(maxReplyBytes, maxRepliesBytes/max(recipients, 1)) }

// clip returns at most limit bytes from the start of text, as valid UTF-8.
func clip(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

// clipped bounds each text of a. The end of a dialogue is what explains it.
func (a Attempt) clipped() Attempt {
	a.Host, a.Stage, a.Error = clip(a.Host, maxReplyBytes), clip(a.Stage, MaxNameBytes), clip(a.Error, maxReplyBytes)
	a.Transcript = clip(a.Transcript[max(len(a.Transcript)-maxTranscriptBytes, 0):], maxTranscriptBytes)
	return a
}
