package store

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"strings"
)

// Snapshot writes a consistent copy of the database to a new SQLite file, without
// holding up other processes' writes.
func (s *Store) Snapshot(ctx context.Context, path string) error {
	if e, ok := s.engine.(*sqliteEngine); ok {
		_, err := e.writer.ExecContext(ctx, `VACUUM INTO ?`, path)
		return explainSQLite(err)
	}
	file, err := Open(ctx, path)
	if err != nil {
		return err
	}
	return errors.Join(file.fill(ctx, s), file.Close())
}

// Home says which hub a PostgreSQL database belongs to, so that no other hub uses it.
type Home struct {
	// ID is the hub's folder in its bucket.
	ID string `json:"id"`
	// Root is the fingerprint of the root certificate that the hub's hosts trust. Spool is its bucket and prefix.
	Root  string `json:"root"`
	Spool string `json:"spool"`
	// Ready is set once the hub's records and blobs have all been moved in.
	Ready bool `json:"ready"`
}

// Home returns ErrNotFound for a database that no hub has begun to move to.
func (s *Store) Home(ctx context.Context) (Home, error) {
	return one[Home](ctx, s, `SELECT record FROM home`)
}

// ChangeHome edits the Home atomically. A database without a Home starts from the zero value.
func (s *Store) ChangeHome(ctx context.Context, edit func(*Home) error) (h Home, err error) {
	err = s.transact(ctx, func(ctx context.Context, tx transaction) (err error) {
		if err := tx.lock(ctx, "home"); err != nil {
			return err
		}
		h, err = one[Home](ctx, tx, `SELECT record FROM home`+tx.forUpdate())
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		if err := edit(&h); err != nil {
			return err
		}
		return put(ctx, tx, h, `INSERT INTO home (record) VALUES (?)
			ON CONFLICT (one) DO UPDATE SET record = excluded.record`)
	})
	return h, err
}

// Import replaces all records of a PostgreSQL database with those of another store.
func (s *Store) Import(ctx context.Context, from *Store) error {
	shared := strings.Join(slices.Collect(maps.Keys(tables)), ", ")
	if err := s.change(ctx, `TRUNCATE blobs, segments, `+shared); err != nil {
		return err
	}
	return s.fill(ctx, from)
}

// tables lists the tables that both engines have, with their columns.
var tables = map[string]string{
	"keys":       "id, creator, subject, used, disposable, record",
	"audit":      auditColumns,
	"tokens":     "id, record",
	"providers":  "id, public_key, pool, record",
	"pools":      "id",
	"hints":      "sandbox, provider",
	"work":       "id, key_id, provider, sandbox, seq, open, spooled, due, record",
	"bundles":    "id, key_id, name",
	"placements": "id, bundle_id",
	"repeats":    "key_id, label, fingerprint, record_id, expires",
}

// fill copies a snapshot of another store into empty tables.
func (s *Store) fill(ctx context.Context, from *Store) error {
	snapshot, err := from.snapshot(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = snapshot.Rollback() }() // it only read
	for table, columns := range tables {
		if err := s.fillTable(ctx, snapshot, table, columns); err != nil {
			return err
		}
	}
	// Agents remember the sequence numbers of their work, so the sequence must continue from the last number given.
	var last int64
	err = from.transact(ctx, func(ctx context.Context, tx transaction) (err error) {
		last, err = tx.nextSeq(ctx)
		return err
	})
	if err != nil {
		return err
	}
	return s.transact(ctx, func(ctx context.Context, tx transaction) error { return tx.setSeq(ctx, last) })
}

func (s *Store) fillTable(ctx context.Context, from *sql.Tx, table, columns string) error {
	const batch = 100
	rows, err := from.QueryContext(ctx, `SELECT `+columns+` FROM `+table)
	if err != nil {
		return err
	}
	defer rows.Close()
	width := strings.Count(columns, ",") + 1
	var values []any
	flush := func() error {
		if len(values) == 0 {
			return nil
		}
		tuples := slices.Repeat([]string{placeholders(width)}, len(values)/width)
		defer func() { values = nil }()
		return s.change(ctx, `INSERT INTO `+table+` (`+columns+`) VALUES `+strings.Join(tuples, ", "), values...)
	}
	for rows.Next() {
		row := make([]any, width)
		pointers := make([]any, width)
		for i := range row {
			pointers[i] = &row[i]
		}
		if err := rows.Scan(pointers...); err != nil {
			return err
		}
		values = append(values, row...)
		if len(values) == batch*width {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	if err := rows.Err(); err != nil {
		return err
	}
	return flush()
}
