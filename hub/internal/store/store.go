// Package store holds all of the hub's SQL. Each method that changes anything is one transaction, which is on disk
// when the method returns. The same methods and statements serve SQLite, for a single hub, and PostgreSQL, for
// several replicas.
//
// Most rows hold one record in JSON, beside the few columns that queries filter on.
package store

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pressly/goose/v3"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/batch"
	"example.com/sluice/hub/internal/work"
)

// ErrNotFound says that there is no such record.
var ErrNotFound = errors.New("no such record")

// ErrUnchanged is returned by an edit to end its transaction without a write and
// without an error.
var ErrUnchanged = work.ErrUnchanged

// ErrUnavailable matches every failure of the database that may pass: it is down, slow, read-only or full, or has
// met an I/O error. Such a failure says nothing about the record that was asked for.
var ErrUnavailable = copywork.Errorf(copywork.HubUnreachable, "the hub's store is unavailable").
	WithRemedy("Try again shortly.")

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
	workCache  workCache
	latestWork latestWork
	// readCache has the answers about keys and providers, and offerCache those about work, which changes far more often.
	readCache, offerCache readCache
	peers                 *Peers
	limits                *Limits // nil if there are none
	usage                 usage
	// onAudit is the function that OnAudit was given, or nil.
	onAudit func(*audit.Record)
	// untrimmedAudit counts the audit records that were added since the oldest of their group were last deleted.
	untrimmedAudit batch.Counts[auditGroup]
	// untrimmedReceipts does the same for the receipts of live reads, by key.
	untrimmedReceipts batch.Counts[string]
	// searches bounds the queries that may read a whole table, so that they leave connections for the others.
	searches chan struct{}
	// makeDueFailed says that a call of MakeDue has failed, and that RetryMakeDue has not yet repeated it.
	makeDueFailed atomic.Bool
	// lastFailure is when a transaction last failed with ErrUnavailable.
	lastFailure atomic.Pointer[time.Time]
}

func newStore(e engine) *Store {
	const maxSearches = 3
	return &Store{engine: e, searches: make(chan struct{}, maxSearches)}
}

// engine is what differs between the databases.
type engine interface {
	querier
	// atomically calls do once inside a transaction, and commits unless do fails.
	atomically(ctx context.Context, do func(context.Context, writer) error) error
	// snapshot begins a read-only transaction that has no timeout, and sees the database as it was at one moment.
	snapshot(ctx context.Context) (*sql.Tx, error)
	// search is query for a statement that may read a whole table. It has no timeout, but may end when ctx does.
	search(ctx context.Context, scan func(*sql.Rows) error, statement string, args ...any) error
	// capacity says how much the database may grow under some limits, which may be nil.
	capacity(ctx context.Context, tx transaction, limits *Limits) (capacity, error)
	ping(ctx context.Context) error
	Close() error
}

// querier is an engine or a transaction. Statements take ? or ?1 for a parameter.
type querier interface {
	// query calls scan for each row. It ignores the cancellation of ctx, because queries are short and interrupting
	// one would close its connection.
	query(ctx context.Context, scan func(*sql.Rows) error, statement string, args ...any) error
	// forUpdate returns the clause that makes a SELECT lock its rows until the transaction ends. A transaction must
	// append the clause to each SELECT whose result decides what it writes. The clause is empty outside a
	// transaction, and in SQLite, which runs one writer at a time.
	forUpdate() string
}

// transaction is an engine's transaction, together with the audit records that it has stored.
type transaction struct {
	writer
	audited *[]*audit.Record
}

// writer is a querier that can also write.
type writer interface {
	querier
	exec(ctx context.Context, statement string, args ...any) error
	// lock waits for other transactions that have locked the same subject. It guards what a row lock cannot: a count,
	// an order, or the absence of a record.
	lock(ctx context.Context, subject string) error
	// nextSeq returns a number higher than any that it returned for a committed transaction.
	nextSeq(ctx context.Context) (int64, error)
	setSeq(ctx context.Context, last int64) error
}

//go:embed migrations
var migrations embed.FS

// upgrade makes or upgrades the tables. It refuses a database from a later version, without changing it.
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
		return copywork.Errorf(copywork.Unsupported, "%s has format version %d, and this hub knows only %d", name, found,
			known).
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
// record their presence while the store is down, so no timeout for their absence starts before that time.
func (s *Store) AvailableSince() time.Time {
	since := s.peers.ReachableSince()
	if failed := s.lastFailure.Load(); failed != nil && failed.After(since) {
		return *failed
	}
	return since
}

// transact runs a transaction to its end even if ctx is canceled, so that the caller always learns whether the change
// was made.
func (s *Store) transact(ctx context.Context, do func(context.Context, transaction) error) error {
	defer s.readCache.suspend()()
	defer s.latestWork.clear()
	return s.transactOnWork(ctx, do)
}

// transactOnWork is transact for a transaction that changes no key and no provider, and that passes the only work
// which it changes to [Store.remember].
func (s *Store) transactOnWork(ctx context.Context, do func(context.Context, transaction) error) error {
	defer s.offerCache.suspend()()
	var audited []*audit.Record
	err := s.atomically(context.WithoutCancel(ctx), func(ctx context.Context, w writer) error {
		return do(ctx, transaction{w, &audited})
	})
	switch {
	case err == nil:
		s.auditCommitted(audited)
	case errors.Is(err, ErrUnchanged):
		return nil
	case errors.Is(err, ErrUnavailable):
		s.lastFailure.Store(new(s.Now()))
	}
	return err
}

// isSingle reports whether every change to the database passes through this process, which is what the caches need.
func (s *Store) isSingle() bool {
	_, single := s.engine.(*sqliteEngine)
	return single
}

// change runs one statement in a transaction of its own.
func (s *Store) change(ctx context.Context, statement string, args ...any) error {
	return s.transact(ctx, func(ctx context.Context, tx transaction) error { return tx.exec(ctx, statement, args...) })
}

// limitClause ends a query that takes a limit. Without the cast, SQLite would compile the statement again for each
// use.
const limitClause = ` LIMIT CAST(? AS BIGINT)`

// scanRows calls scan for each row of a query's result, and passes the engine's own errors through explain.
func scanRows(rows *sql.Rows, scan func(*sql.Rows) error, explain func(error) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return explain(rows.Err())
}

// into returns a scan function that stores the columns of a query's only row.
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
func decoded[T any](
	ctx context.Context,
	q querier,
	decode func([]byte, *T) error,
	query string,
	args ...any,
) (records []T, err error) {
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

// all returns the records, in JSON, that a query selects.
func all[T any](ctx context.Context, q querier, query string, args ...any) ([]T, error) {
	decode := func(data []byte, record *T) error { return json.Unmarshal(data, record) }
	return decoded(ctx, q, decode, query, args...)
}

// one returns the first record that a query selects, or ErrNotFound.
func one[T any](ctx context.Context, q querier, query string, args ...any) (T, error) {
	return first(all[T](ctx, q, query, args...))
}

func first[T any](records []T, err error) (T, error) {
	if len(records) == 0 {
		var zero T
		return zero, cmp.Or(err, ErrNotFound)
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

// rowsPerStatement bounds a statement that takes a list. Each statement is a round trip to PostgreSQL, and both engines
// keep a prepared statement for each length of the list.
const rowsPerStatement = 32

// placeholders returns a list of parameters, such as "(?, ?)".
func placeholders(count int) string { return "(?" + strings.Repeat(", ?", count-1) + ")" }

// insertUnlessPresent inserts those of the rows whose primary keys are new. target is a table with a list of columns.
func insertUnlessPresent(ctx context.Context, tx transaction, target string, rows [][]any) error {
	for chunk := range slices.Chunk(rows, rowsPerStatement) {
		tuples := strings.Join(slices.Repeat([]string{placeholders(len(chunk[0]))}, len(chunk)), ", ")
		err := tx.exec(ctx, `INSERT INTO `+target+` VALUES `+tuples+` ON CONFLICT DO NOTHING`, slices.Concat(chunk...)...)
		if err != nil {
			return err
		}
	}
	return nil
}

// flag returns a boolean as the integer that both engines store.
func flag(set bool) int64 {
	if set {
		return 1
	}
	return 0
}
