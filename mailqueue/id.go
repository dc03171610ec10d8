package mailqueue

import (
	"fmt"
	"strconv"
	"strings"
)

// An ID names a mail for all its life, whichever queue it is in. IDs grow in
// the order in which submissions began.
//
// A submission that becomes several mails, one for each domain, keeps the plain
// ID, such as 3A7F21C004, and its mails are the parts 3A7F21C004.1,
// 3A7F21C004.2 and so on. In look-ups, a plain ID stands for all of its parts.
type ID uint64

const (
	partBits    = 14
	maxPart     = 1<<partBits - 1
	maxSequence = 1<<(63-partBits) - 1 // an ID fits a signed 64-bit integer
)

// MakeID builds an ID from a submission's sequence number, of at most 49 bits,
// and a part number. It is meant for a [Store].
func MakeID(sequence uint64, part int) ID { return ID(sequence<<partBits | uint64(part)&maxPart) }

// Sequence returns the number of the submission, which its parts share.
func (id ID) Sequence() uint64 { return uint64(id) >> partBits }

// Part returns the part number: 0 for a plain ID.
func (id ID) Part() int { return int(id & maxPart) }

// Covers reports whether other is id, or a part of the plain ID id.
func (id ID) Covers(other ID) bool {
	return id == other || id.Part() == 0 && id.Sequence() == other.Sequence()
}

func (id ID) String() string {
	const width = 10
	digits := strings.ToUpper(strconv.FormatUint(id.Sequence(), 16))
	text := strings.Repeat("0", max(width-len(digits), 0)) + digits
	if id.Part() != 0 {
		text += "." + strconv.Itoa(id.Part())
	}
	return text
}

// ParseID reads an ID as [ID.String] writes it, in either letter case.
func ParseID(text string) (ID, error) {
	digits, partDigits, isPart := strings.Cut(text, ".")
	sequence, err := strconv.ParseUint(digits, 16, 63-partBits)
	var part uint64
	if err == nil && isPart {
		part, err = strconv.ParseUint(partDigits, 10, partBits)
	}
	if err != nil || isPart && part == 0 {
		return 0, &InvalidError{"id", fmt.Sprintf("%.40q is not a mail ID, which looks like 3A7F21C004 or 3A7F21C004.2", text)}
	}
	return MakeID(sequence, int(part)), nil
}

// MarshalText implements [encoding.TextMarshaler].
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *ID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseID(string(text))
	return err
}
