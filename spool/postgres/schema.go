package postgres

import (
	"context"
	"embed"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/jackc/pgx/v5"
)

// Migration n takes the schema from version n-1 to n. A released one never changes.
//
//go:embed migrations/*.sql
var migrations embed.FS

const schemaVersion = 1

// The conditions of the partial indexes on mail. A query states the one of the
// index that it must use; the first migration says why.
const (
	viaReady    = `state = 'ready' AND size <> -1`
	viaDue      = `state = 'scheduled' AND size <> -2`
	viaGroupDue = `state = 'scheduled' AND size <> -3`
	viaListing  = `size <> -4`
	viaAge      = `size <> -5`
	viaExpiry   = `expires <> 0 AND state <= 'scheduled'`
	viaLeased   = `holder <> 0`
	viaBlocking = `blocks`
)

// migrate creates the schema or brings it up to date, in one transaction.
// Daemons that start together take turns.
func (s *Store) migrate(ctx context.Context, conn *pgx.Conn) error {
	return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, s.lockID("migrate", 0)); err != nil {
			return err
		}
		version, err := s.prepareSchema(ctx, tx)
		if err != nil || version == schemaVersion {
			return err
		}
		if err := checkVersion(version); err != nil {
			return err
		}
		for version < schemaVersion {
			version++
			script, err := migrations.ReadFile(fmt.Sprintf("migrations/%03d.sql", version))
			if err != nil {
				return err
			}
			if _, err := tx.Exec(ctx, string(script)); err != nil {
				return fmt.Errorf("migrating the schema %s to version %d: %w", s.schema, version, err)
			}
		}
		_, err = tx.Exec(ctx, `UPDATE meta SET version = $1`, version)
		return err
	})
}

// prepareSchema makes the schema if there is none, and returns its version.
func (s *Store) prepareSchema(ctx context.Context, tx pgx.Tx) (version int, err error) {
	var hasSchema, hasTables bool
	err = tx.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1),
		       EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'meta')`,
		s.schema).Scan(&hasSchema, &hasTables)
	switch {
	case err != nil:
	case hasTables:
		err = tx.QueryRow(ctx, `SELECT version FROM meta`).Scan(&version)
	case !hasSchema: // IF NOT EXISTS would ask for the right to create one even when it is there
		_, err = tx.Exec(ctx, `CREATE SCHEMA `+pgx.Identifier{s.schema}.Sanitize())
	}
	return version, err
}

func checkVersion(version int) error {
	if version > schemaVersion {
		return fmt.Errorf("the schema has version %d, and this program knows only up to %d: upgrade the program", version, schemaVersion)
	}
	return nil
}

// lockID names an advisory lock. Those span the database, so it includes the schema.
func (s *Store) lockID(purpose string, n uint32) int64 {
	return int64(crc32.ChecksumIEEE([]byte(s.schema+" "+purpose)))<<31 | int64(n)
}

// stripes returns the locks that cover names, sorted. Names share a few locks,
// because the server has room for only some thousands.
func (s *Store) stripes(purpose string, names []scoped) []int64 {
	const stripes = 128
	locks := column(names, func(name scoped) int64 {
		return s.lockID(purpose, crc32.ChecksumIEEE([]byte(name.queue+" "+name.name))%stripes)
	})
	slices.Sort(locks)
	return slices.Compact(locks)
}

// takeLocks takes advisory locks, which must be sorted, until the transaction ends.
const takeLocks = `SELECT count(pg_advisory_xact_lock(id)) FROM unnest($1::bigint[]) AS id`

// A scoped name is a key or a group, which means something only within its queue.
type scoped struct{ queue, name string }

// scopedArrays splits names into two parameters for unnest.
func scopedArrays(all []scoped) (queues []string, names [][]byte) {
	for _, one := range all {
		queues, names = append(queues, one.queue), append(names, []byte(one.name))
	}
	return queues, names
}
