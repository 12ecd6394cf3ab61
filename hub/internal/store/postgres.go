package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"example.com/sluice/copywork"
)

const (
	// queryTimeout bounds each query and each transaction, so that a slow database is treated like one that is down.
	queryTimeout = 5 * time.Second
	poolSize     = 16
)

// postgresEngine is a database that several hubs share.
type postgresEngine struct {
	config *pgx.ConnConfig
	pool   *sql.DB
	primary
}

// CheckURL reports what is wrong with the URL of a PostgreSQL database. The error
// quotes no part of it, since any part of a malformed URL may be the password.
func CheckURL(address string) error {
	_, err := parseURL(address)
	return err
}

func parseURL(address string) (*pgx.ConnConfig, error) {
	const escape = "in a password, write @ : / ? # % and space as %40 %3A %2F %3F %23 %25 and %20"
	_, rest, _ := strings.Cut(address, "://")
	afterHost := rest[strings.IndexAny(rest+"/", "/?#"):]
	u, err := url.Parse(address)
	switch {
	case !strings.HasPrefix(address, "postgres://") && !strings.HasPrefix(address, "postgresql://"):
		return nil, errors.New("it must be a URL such as postgres://USER@HOST/DATABASE")
	case err != nil || strings.ContainsAny(afterHost, "@#") || strings.Count(rest, "@") > 1:
		return nil, errors.New("the URL is malformed; " + escape)
	}
	config, err := pgx.ParseConfig(address)
	if err != nil {
		return nil, errors.New("PostgreSQL's client refuses the URL or a PG* variable; " +
			"check the port, sslmode, and the files that they name")
	}
	if !u.Query().Has("application_name") {
		config.RuntimeParams["application_name"] = "sluice-hub"
	}
	return config, nil
}

// OpenPostgres connects to the database at a URL, and makes or upgrades its tables.
// Several hubs may do so at once. A database from a later version is refused untouched.
func OpenPostgres(ctx context.Context, address string) (*Store, error) {
	config, err := parseURL(address)
	if err != nil {
		return nil, err
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = queryTimeout
	}
	if config.ValidateConnect == nil {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	e := &postgresEngine{config: config}
	e.pool = stdlib.OpenDB(*config, stdlib.OptionAfterConnect(e.setUpPooled),
		stdlib.OptionShouldPing(worthPinging), stdlib.OptionResetSession(refuseRetired))
	e.pool.SetMaxOpenConns(poolSize)
	e.pool.SetMaxIdleConns(poolSize)
	if err := e.upgrade(ctx); err != nil {
		return nil, errors.Join(explainOpening(err), e.Close())
	}
	return newStore(e), nil
}

// setUpSession overrides the server's defaults, which may have been chosen for other programs. It makes commits
// durable, and lets each statement see all that was committed before it. A hub that freezes or is cut off for longer
// than timeout loses its locks. A timeout of 0 means no timeout.
func setUpSession(ctx context.Context, conn *pgx.Conn, timeout time.Duration) error {
	_, err := conn.Exec(ctx, fmt.Sprintf(`SET default_transaction_isolation = 'read committed';
		SET statement_timeout = %[1]d; SET idle_in_transaction_session_timeout = %[1]d;
		SELECT set_config('synchronous_commit', 'on', false)
		WHERE current_setting('synchronous_commit') = 'off'`, timeout.Milliseconds()))
	return err
}

func (e *postgresEngine) setUpPooled(ctx context.Context, conn *pgx.Conn) error {
	if err := setUpSession(ctx, conn, queryTimeout); err != nil {
		return errors.Join(err, conn.Close(ctx))
	}
	if err := e.register(ctx, conn); err != nil {
		return errors.Join(err, conn.Close(ctx))
	}
	return nil
}

// upgrade holds a lock on one connection while it works on another. Neither has a timeout, since a migration of a
// large table takes as long as it takes.
func (e *postgresEngine) upgrade(ctx context.Context) error {
	db := stdlib.OpenDB(*e.config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		return setUpSession(ctx, conn, 0)
	}))
	defer db.Close()
	guard, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = guard.Rollback() }() // it wrote nothing
	if _, err := guard.ExecContext(ctx, numbered(takeLock), "schema"); err != nil {
		return err
	}
	return upgrade(ctx, db, goose.DialectPostgres, "postgres", "the database "+e.config.Database)
}

// capacity is unlimited, since the hub cannot see the server's disk.
func (*postgresEngine) capacity(context.Context, transaction, *Limits) (capacity, error) {
	return unlimited, nil
}

// ping runs a query that locks no row, but that a read-only server refuses.
func (e *postgresEngine) ping(ctx context.Context) error {
	_, err := column[string](ctx, e, `SELECT id FROM keys WHERE false FOR KEY SHARE`)
	return err
}

// Close closes the database.
func (e *postgresEngine) Close() error { return e.pool.Close() }

func (*postgresEngine) forUpdate() string { return "" }

func (e *postgresEngine) query(ctx context.Context, scan func(*sql.Rows) error, statement string, args ...any) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), queryTimeout)
	defer cancel()
	rows, err := e.pool.QueryContext(ctx, numbered(statement), asText(args)...)
	if err != nil {
		return e.explain(err)
	}
	return scanRows(rows, scan, e.explain)
}

// atomically cannot tell whether a commit whose answer is lost took effect. Its
// caller gets ErrUnavailable, and every transition may be repeated.
func (e *postgresEngine) atomically(ctx context.Context, do func(context.Context, writer) error) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	tx, err := e.pool.BeginTx(ctx, nil)
	if err != nil {
		return e.explain(err)
	}
	defer func() { _ = tx.Rollback() }() // after a commit, it does nothing
	if err := do(ctx, postgresTx{e, tx}); err != nil {
		return err
	}
	return e.explain(tx.Commit())
}

const liftTimeouts = `SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0`

func (e *postgresEngine) snapshot(ctx context.Context) (*sql.Tx, error) {
	tx, err := e.pool.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	if err != nil {
		return nil, e.explain(err)
	}
	if _, err := tx.ExecContext(ctx, liftTimeouts); err != nil {
		return nil, errors.Join(e.explain(err), tx.Rollback())
	}
	return tx, nil
}

func (e *postgresEngine) search(ctx context.Context, scan func(*sql.Rows) error, statement string, args ...any) error {
	tx, err := e.snapshot(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // it only read
	// The best plan depends on how common the values are, so no plan may be reused for other values.
	if _, err := tx.ExecContext(ctx, `SET LOCAL plan_cache_mode = force_custom_plan`); err != nil {
		return e.explain(err)
	}
	return postgresTx{e, tx}.query(ctx, scan, statement, args...)
}

type postgresTx struct {
	engine *postgresEngine
	tx     *sql.Tx
}

func (postgresTx) forUpdate() string { return " FOR UPDATE" }

func (t postgresTx) query(ctx context.Context, scan func(*sql.Rows) error, statement string, args ...any) error {
	rows, err := t.tx.QueryContext(ctx, numbered(statement), asText(args)...)
	if err != nil {
		return t.engine.explain(err)
	}
	return scanRows(rows, scan, t.engine.explain)
}

func (t postgresTx) exec(ctx context.Context, statement string, args ...any) error {
	_, err := t.tx.ExecContext(ctx, numbered(statement), asText(args)...)
	return t.engine.explain(err)
}

const takeLock = `SELECT pg_advisory_xact_lock(hashtextextended('sluice ' || ?, 0))`

func (t postgresTx) lock(ctx context.Context, subject string) error {
	return t.exec(ctx, takeLock, subject)
}

func (t postgresTx) nextSeq(ctx context.Context) (seq int64, err error) {
	err = t.query(ctx, into(&seq), `SELECT nextval('work_seq')`)
	return seq, err
}

func (t postgresTx) setSeq(ctx context.Context, last int64) error {
	return t.exec(ctx, `SELECT setval('work_seq', ?)`, last)
}

var (
	parameter  = regexp.MustCompile(`\?[0-9]*`)
	translated sync.Map // maps each statement to its numbered form
)

// numbered rewrites the parameters ? and ?1 as $1, which is the only form that PostgreSQL accepts.
func numbered(statement string) string {
	known, ok := translated.Load(statement)
	if !ok {
		n := 0
		known = parameter.ReplaceAllStringFunc(statement, func(mark string) string {
			n++
			if mark == "?" {
				return "$" + strconv.Itoa(n)
			}
			return "$" + mark[1:]
		})
		translated.Store(statement, known)
	}
	return known.(string)
}

// asText replaces the bytes that PostgreSQL refuses in text. Only a caller's id or
// cursor can hold them, and it then matches nothing, as it would in SQLite.
func asText(args []any) []any {
	clean := func(text string) string {
		return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
	}
	for i, arg := range args {
		switch arg := arg.(type) {
		case string:
			args[i] = clean(arg)
		case []string:
			list := make([]string, len(arg))
			for j, text := range arg {
				list[j] = clean(text)
			}
			args[i] = list
		}
	}
	return args
}

// transientStates lists the prefixes of the SQLSTATE codes that do not mean that the statement was wrong. They are
// about connections, standbys, logins, deadlocks, resources, locks, shutdowns and I/O.
var transientStates = []string{"08", readOnlyTransaction, "25P03", "28", "3D", "40", "53", "55", "57", "58"}

const readOnlyTransaction = "25006"

// explain classifies a driver's error. It also retires the connections to a server that has become read-only.
func (e *postgresEngine) explain(err error) error {
	if err == nil {
		return nil
	}
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	errno, hasErrno := errors.AsType[syscall.Errno](err)
	cause := "the connection to the database failed"
	switch {
	case refused && !slices.ContainsFunc(transientStates,
		func(code string) bool { return strings.HasPrefix(refusal.Code, code) }):
		return copywork.Errorf(copywork.Internal, "the hub's store failed: %v", err)
	case refused && refusal.Code == readOnlyTransaction:
		e.retire()
		cause = "the database is read-only"
	case errors.Is(err, pgconn.ErrReadOnlyConnection):
		cause = "the database is read-only"
	case refused:
		cause = "the database answered with SQLSTATE " + refusal.Code
	case hasErrno:
		cause = errno.Error()
	case pgconn.Timeout(err) || errors.Is(err, context.DeadlineExceeded):
		cause = "the database did not answer in time"
	}
	return unavailable(cause, err.Error())
}

// explainOpening describes a failure to open the store. Only the operator sees it, so it includes the driver's text.
func explainOpening(err error) error {
	if errors.Is(err, copywork.Unsupported) {
		return err
	}
	code := copywork.HubUnreachable
	accessClasses := []string{"28", "3D", "3F", "42"} // a bad login, no such database or schema, or no permission
	if cause, ok := errors.AsType[*pgconn.PgError](err); ok && slices.Contains(accessClasses, cause.Code[:2]) {
		code = copywork.PermissionDenied
	}
	return copywork.Errorf(code, "cannot open the store: %s", strings.Join(strings.Fields(err.Error()), " ")).
		WithRemedy("Check store in hub.toml. The database must exist, and its user must be allowed to create tables in it.")
}
