package spool

import (
	"context"
	"errors"
	"io"
)

// CheckTotals counts what a check has seen.
type CheckTotals struct {
	Mails    int64
	Bytes    int64
	Problems int64
	Repaired int64
}

// Check verifies bodies, indexes and counts while mail flows.
func (s *Store) Check(context.Context, bool, func(string)) (CheckTotals, error) {
	return CheckTotals{}, errors.ErrUnsupported
}

// Check is [Store.Check] for a folder that no process has open.
func Check(context.Context, string, bool, func(string)) (CheckTotals, error) {
	return CheckTotals{}, errors.ErrUnsupported
}

// Backup writes the spool as it is at one moment.
func (s *Store) Backup(context.Context, io.Writer) error { return errors.ErrUnsupported }

// Restore makes a spool from a backup.
func Restore(context.Context, string, io.Reader) error { return errors.ErrUnsupported }
