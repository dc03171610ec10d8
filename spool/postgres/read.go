package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"example.com/mailqueued/mailqueue"
)

// query runs a read whose rows go into dest, one for each call of row.
func (s *Store) query(ctx context.Context, sql string, args, dest []any, row func() error) error {
	return s.call(ctx, func(ctx context.Context) error {
		rows, _ := s.reads.Query(ctx, sql, args...)
		_, err := pgx.ForEachRow(rows, dest, row)
		return err
	})
}

func (s *Store) queryMails(ctx context.Context, clauses string, args ...any) ([]*mailqueue.Envelope, error) {
	var mails []*mailqueue.Envelope
	var row mailRow
	err := s.query(ctx, `SELECT `+mailColumns+` FROM mail `+clauses, args, row.dest(), func() error {
		mails = append(mails, row.decode())
		return nil
	})
	if err != nil {
		return nil, err
	}
	return mails, nil
}

// Get implements [mailqueue.Store].
func (s *Store) Get(ctx context.Context, id mailqueue.ID) ([]*mailqueue.Envelope, error) {
	last := id
	if id.Part() == 0 {
		last = mailqueue.MakeID(id.Sequence()+1, 0) - 1
	}
	return s.queryMails(ctx, `WHERE id BETWEEN $1 AND $2 ORDER BY id`, int64(id), int64(last))
}

// Scan implements [mailqueue.Store].
func (s *Store) Scan(ctx context.Context, queue string, after mailqueue.ID, limit int) ([]*mailqueue.Envelope, error) {
	// With "queue = $1", the primary key would give this order too, and might be chosen.
	return s.queryMails(ctx, `WHERE `+viaListing+` AND queue BETWEEN $1 AND $1 AND id > $2 ORDER BY queue, id LIMIT $3`,
		queue, int64(min(after, 1<<63-1)), limit)
}

// Expiring implements [mailqueue.Store].
func (s *Store) Expiring(ctx context.Context, queue string, limit int) ([]*mailqueue.Envelope, error) {
	return s.queryMails(ctx, `WHERE `+viaExpiry+` AND queue = $1 ORDER BY expires, id LIMIT $2`, queue, limit)
}

// Chunk implements [mailqueue.Store].
func (s *Store) Chunk(ctx context.Context, id mailqueue.ID, n int) ([]byte, error) {
	var data []byte
	var sum int32
	err := s.call(ctx, func(ctx context.Context) error {
		return s.reads.QueryRow(ctx, `SELECT data, checksum FROM chunk WHERE submission = $1 AND n = $2`, submission(id), n).Scan(&data, &sum)
	})
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		err = mailqueue.ErrNotFound
	case err == nil && sum != checksum(data):
		err = mailqueue.ErrDamaged
	}
	if err != nil {
		return nil, fmt.Errorf("chunk %d of the body of %v: %w", n, id, err)
	}
	return data, nil
}

// Settings implements [mailqueue.Store].
func (s *Store) Settings(ctx context.Context) (map[string][]byte, error) {
	settings := map[string][]byte{}
	var name, value []byte
	err := s.query(ctx, `SELECT name, value FROM setting`, nil, []any{&name, &value}, func() error {
		settings[string(name)] = value
		return nil
	})
	return settings, err
}
