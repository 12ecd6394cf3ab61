package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/disk"
)

// sqliteEngine is a database in one file. It has one connection that writes.
type sqliteEngine struct {
	statements // runs queries on the pool of readers
	groupCommit
	readers, writer *sql.DB
	path            string
	// walBudget is the size at which the write-ahead log is moved into the database and starts over.
	walBudget int64
	// nextRebuild keeps a rebuild that has failed from being tried at once again. Only reclaim uses it.
	nextRebuild time.Time
}

const (
	sqliteReaders = 8
	// busyTimeout is how long a connection waits for another process, such as `sluice-hub admin-key`.
	busyTimeout = "busy_timeout(10000)"
)

// Open opens the SQLite database at an absolute path, and makes or upgrades its
// tables. A database from a later version is refused untouched.
func Open(ctx context.Context, path string) (*Store, error) {
	empty, err := createPrivate(path)
	if err != nil {
		return nil, err
	}
	space, err := disk.Measure(filepath.Dir(path), nil)
	if err != nil {
		return nil, err
	}
	e := &sqliteEngine{path: path, walBudget: walBudget(space)}
	if err := e.spendReserve(space); err != nil {
		return nil, err
	}
	pragmas := []string{
		"journal_mode(WAL)", "synchronous(FULL)",
		fmt.Sprintf("wal_autocheckpoint(%d)", e.walBudget/pageSize), fmt.Sprintf("journal_size_limit(%d)", e.walBudget),
	}
	if empty {
		// On any other database this pragma is a write, which a full disk would refuse.
		pragmas = slices.Insert(pragmas, 0, "auto_vacuum(INCREMENTAL)")
	}
	if e.writer, err = connectSQLite(path, 1, pragmas...); err != nil {
		return nil, err
	}
	if e.readers, err = connectSQLite(path, sqliteReaders, "query_only(1)"); err != nil {
		return nil, errors.Join(err, e.writer.Close())
	}
	e.db, e.conn.db = e.readers, e.writer
	err = upgrade(ctx, e.writer, goose.DialectSQLite3, "sqlite", path)
	if err == nil {
		err = e.connectReaders(ctx)
	}
	if err != nil {
		return nil, errors.Join(explainSQLite(err), e.Close())
	}
	return newStore(e), nil
}

// createPrivate makes the database's file if there is none, since SQLite would make it readable by all. It never opens
// an existing file: closing any descriptor of a file drops all of the process's locks on it, and this process may have
// the database open already.
func createPrivate(path string) (empty bool, err error) {
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		return true, file.Close()
	}
	if !errors.Is(err, fs.ErrExist) {
		return false, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return false, err
	}
	// SQLite would not say why it cannot open the file.
	const readable = 4
	if err := syscall.Access(path, readable); err != nil {
		return false, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return info.Size() == 0, nil
}

// connectReaders opens every connection of the pool, with its files, and leaves it idle. The store then needs no
// further descriptor, so it goes on working while the process has none to spare.
func (e *sqliteEngine) connectReaders(ctx context.Context) error {
	for range sqliteReaders {
		conn, err := e.readers.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close() // until all are open, or the pool would hand out the same one again
		if err := conn.QueryRowContext(ctx, `SELECT count(*) FROM sequence`).Scan(new(int)); err != nil {
			return err
		}
	}
	return nil
}

func (e *sqliteEngine) ping(ctx context.Context) error {
	_, err := column[string](ctx, e, `SELECT id FROM keys LIMIT 1`)
	return err
}

func connectSQLite(path string, conns int, pragmas ...string) (*sql.DB, error) {
	// A temporary file, which SQLite makes for a large savepoint or sort, would need a descriptor.
	pragmas = append(pragmas, busyTimeout, "temp_store(MEMORY)")
	query := url.Values{"_txlock": {"immediate"}, "_pragma": pragmas}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: query.Encode()}).String())
	if err == nil {
		db.SetMaxOpenConns(conns)
		db.SetMaxIdleConns(conns)
	}
	return db, err
}

// Close closes the database.
func (e *sqliteEngine) Close() error { return errors.Join(e.readers.Close(), e.writer.Close()) }

func (e *sqliteEngine) snapshot(ctx context.Context) (*sql.Tx, error) {
	// A transaction that is canceled would cost its connection.
	tx, err := e.readers.BeginTx(context.WithoutCancel(ctx), &sql.TxOptions{ReadOnly: true})
	return tx, explainSQLite(err)
}

func (e *sqliteEngine) search(ctx context.Context, scan func(*sql.Rows) error, statement string, args ...any) error {
	return e.query(ctx, scan, statement, args...)
}

// statements runs each statement on a pool, and compiles it only once.
type statements struct {
	db       *sql.DB
	prepared sync.Map // maps each statement's text to its *sql.Stmt
}

func (s *statements) prepare(ctx context.Context, statement string) (*sql.Stmt, error) {
	known, ok := s.prepared.Load(statement)
	if !ok {
		fresh, err := s.db.PrepareContext(ctx, statement)
		if err != nil {
			return nil, err
		}
		if known, ok = s.prepared.LoadOrStore(statement, fresh); ok {
			_ = fresh.Close()
		}
	}
	return known.(*sql.Stmt), nil
}

func (*statements) forUpdate() string { return "" }

func (s *statements) query(ctx context.Context, scan func(*sql.Rows) error, statement string, args ...any) error {
	ctx = context.WithoutCancel(ctx)
	prepared, err := s.prepare(ctx, statement)
	if err != nil {
		return explainSQLite(err)
	}
	rows, err := prepared.QueryContext(ctx, args...)
	if err != nil {
		return explainSQLite(err)
	}
	return scanRows(rows, scan, explainSQLite)
}

func (s *statements) exec(ctx context.Context, statement string, args ...any) error {
	prepared, err := s.prepare(ctx, statement)
	if err == nil {
		_, err = prepared.ExecContext(ctx, args...)
	}
	return explainSQLite(err)
}

var errDiskFull = copywork.Errorf(copywork.NoSpace, "the disk of the hub's store is full").
	WithRemedy("Free some space on the hub, then try again.")

func explainSQLite(err error) error {
	cause, ok := errors.AsType[*sqlite.Error](err)
	if !ok {
		return err
	}
	switch cause.Code() & 0xff {
	case sqlite3.SQLITE_FULL:
		return unavailableError{public: errDiskFull}
	case sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_NOMEM,
		sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL:
		return unavailable(cause.Error(), "")
	case sqlite3.SQLITE_CORRUPT:
		// SQLite also reports a read that failed with EIO as corruption, and the next read may succeed.
		return unavailable("a read met an I/O error, or the file is damaged: "+cause.Error(), "")
	case sqlite3.SQLITE_READONLY:
		return copywork.Errorf(copywork.ReadOnly, "the hub's store is read-only").
			WithRemedy("Make the hub's state directory writable.")
	}
	return copywork.Errorf(copywork.Internal, "the hub's store failed: %v", err)
}
