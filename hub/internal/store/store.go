// Package store holds all of the hub's SQL. Each method that changes anything is
// one transaction, and is on disk when it returns. The same methods and statements
// serve SQLite, for one hub, and PostgreSQL, for several.
package store

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"sync/atomic"
	"time"

	"example.com/sluice/hub/internal/work"

	"github.com/pressly/goose/v3"

	"example.com/sluice/copywork"
)

// ErrNotFound says that there is no such record.
var ErrNotFound = errors.New("no such record")

// ErrUnchanged is returned by an edit to end its transaction without a write and
// without an error.
var ErrUnchanged = work.ErrUnchanged

// ErrUnavailable matches every failure of the database that may pass: it is down, slow, read-only or full, or has
// met an I/O error. Such a failure says nothing about the record that was asked for.
var ErrUnavailable = copywork.Errorf(copywork.HubUnreachable, "the hub's store is unavailable").WithRemedy("Try again shortly.")

// unavailableError is an [ErrUnavailable] that names its cause.
type unavailableError struct {
	// public is what a caller is told. detail is for the log, and may name the database's address or user.
	public *copywork.Error
	detail string
}

func unavailable(cause, detail string) error {
	public := copywork.Errorf(ErrUnavailable.Code, "%s: %s", ErrUnavailable.Message, cause)
	return unavailableError{public.WithRemedy(ErrUnavailable.Remedy), detail}
}

func (e unavailableError) Error() string {
	if e.detail == "" {
		return e.public.Message
	}
	return e.public.Message + ": " + e.detail
}

func (e unavailableError) Unwrap() error { return e.public }

func (unavailableError) Is(target error) bool { return target == error(ErrUnavailable) }

// Store is the hub's database.
type Store struct {
	engine
	memo   memo
	peers  *Peers
	limits *Limits // nil if there are none
	usage  usage
	// dueLost says that a call of MakeDue has failed, and has not been made up for.
	dueLost atomic.Bool
	// failed is when a transaction last failed for a reason that may pass.
	failed atomic.Pointer[time.Time]
}

// engine is what differs between the databases.
type engine interface {
	querier
	// atomically calls do once, and commits unless that fails.
	atomically(ctx context.Context, do func(context.Context, transaction) error) error
	// snapshot begins a transaction that reads one moment, for as long as that takes.
	snapshot(ctx context.Context) (*sql.Tx, error)
	// capacity says how much the database may grow under some limits, which may be nil.
	capacity(ctx context.Context, tx transaction, limits *Limits) (capacity, error)
	ping(ctx context.Context) error
	Close() error
}

// querier is an engine or a transaction. Statements take ? or ?1 for a parameter.
type querier interface {
	// query calls scan for each row. A query is short, and interrupting it would cost
	// its connection, so it runs to its end.
	query(ctx context.Context, scan func(*sql.Rows) error, statement string, args ...any) error
}

// transaction has each record that it reads with SELECT record to itself, until it ends.
type transaction interface {
	querier
	exec(ctx context.Context, statement string, args ...any) error
	// lock keeps out other transactions that lock the same subject. It guards what is
	// not one record: a count, an order, or that there is no such record yet.
	lock(ctx context.Context, subject string) error
	// nextSeq returns a number higher than any that it returned for a committed transaction.
	nextSeq(ctx context.Context) (int64, error)
	setSeq(ctx context.Context, last int64) error
}

//go:embed migrations
var migrations embed.FS

// upgrade makes or upgrades the tables. A database from a later version is refused untouched.
func upgrade(ctx context.Context, db *sql.DB, dialect goose.Dialect, folder, name string) error {
	files, err := fs.Sub(migrations, "migrations/"+folder)
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, db, files)
	if err != nil {
		return err
	}
	found, known, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	}
	if found > known {
		return copywork.Errorf(copywork.Unsupported, "%s has format version %d, and this hub knows only %d", name, found, known).
			WithRemedy("Run the newer hub that wrote it. It was not changed.")
	}
	_, err = provider.Up(ctx)
	return err
}

// Ping reports whether the database answers. A replica's database must also take writes.
func (s *Store) Ping(ctx context.Context) error {
	if err := s.ping(ctx); err != nil {
		return err
	}
	return s.peers.leaseError()
}

// AvailableSince returns the time from which the store has taken writes without a break. Callers and providers cannot
// make themselves known while it does not, so nobody is blamed for an absence before that time.
func (s *Store) AvailableSince() time.Time {
	since := s.peers.InTouch()
	if failed := s.failed.Load(); failed != nil && failed.After(since) {
		return *failed
	}
	return since
}

// transact runs to its end even if the caller leaves, so that whoever made a
// change always learns that it was made.
func (s *Store) transact(ctx context.Context, do func(context.Context, transaction) error) error {
	err := s.atomically(context.WithoutCancel(ctx), do)
	switch {
	case errors.Is(err, ErrUnchanged):
		return nil
	case errors.Is(err, ErrUnavailable):
		s.failed.Store(new(s.Now()))
	}
	return err
}

// change is a transaction of one statement.
func (s *Store) change(ctx context.Context, statement string, args ...any) error {
	return s.transact(ctx, func(ctx context.Context, tx transaction) error { return tx.exec(ctx, statement, args...) })
}

// limited ends a query that takes a limit. Given a bare parameter there, SQLite
// would compile the statement anew for each use.
const limited = ` LIMIT CAST(? AS BIGINT)`

// scanRows calls scan for each row of a query's result. explain is for the engine's errors.
func scanRows(rows *sql.Rows, scan func(*sql.Rows) error, explain func(error) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return explain(rows.Err())
}

// into scans a query's only row.
func into(columns ...any) func(*sql.Rows) error {
	return func(rows *sql.Rows) error { return rows.Scan(columns...) }
}

// column returns the only column of each row.
func column[T string | int64](ctx context.Context, q querier, query string, args ...any) (values []T, err error) {
	err = q.query(ctx, func(rows *sql.Rows) error {
		values = append(values, *new(T))
		return rows.Scan(&values[len(values)-1])
	}, query, args...)
	return values, err
}

// decoded decodes the record column of each row.
func decoded[T any](ctx context.Context, q querier, decode func([]byte, *T) error, query string, args ...any) (records []T, err error) {
	err = q.query(ctx, func(rows *sql.Rows) error {
		var data sql.RawBytes
		if err := rows.Scan(&data); err != nil {
			return err
		}
		records = append(records, *new(T))
		return decode(data, &records[len(records)-1])
	}, query, args...)
	if err != nil {
		return nil, err
	}
	return records, nil
}

func all[T any](ctx context.Context, q querier, query string, args ...any) ([]T, error) {
	return decoded(ctx, q, func(data []byte, record *T) error { return json.Unmarshal(data, record) }, query, args...)
}

func one[T any](ctx context.Context, q querier, query string, args ...any) (T, error) {
	return first(all[T](ctx, q, query, args...))
}

func first[T any](records []T, err error) (record T, _ error) {
	if len(records) == 0 {
		return record, cmp.Or(err, ErrNotFound)
	}
	return records[0], nil
}

// put runs a statement whose first parameter is a record's JSON.
func put[T any](ctx context.Context, tx transaction, record T, statement string, args ...any) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return tx.exec(ctx, statement, append([]any{string(data)}, args...)...)
}

// flag is a truth value as both engines store it.
func flag(set bool) int64 {
	if set {
		return 1
	}
	return 0
}
