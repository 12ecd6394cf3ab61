package store

import (
	"context"
	"database/sql/driver"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// primary follows a PostgreSQL failover. A connection outlives the move of the name that it dialed, and the old
// primary may go on answering it. So each connection belongs to the epoch of one server, and all of them are retired
// when that server turns read-only, or when a new connection reaches another server.
type primary struct {
	mu sync.Mutex
	// started is when the server started, which tells it from any other.
	started        time.Time
	serverEpoch    context.Context // nil until the first connection
	endServerEpoch context.CancelFunc
}

const serverEpochKey = "sluice server epoch"

// register adds a new connection to the epoch of its server, and ends that of any other server.
func (p *primary) register(ctx context.Context, conn *pgx.Conn) error {
	var started time.Time
	if err := conn.QueryRow(ctx, `SELECT pg_postmaster_start_time()`).Scan(&started); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.serverEpoch != nil && !started.Equal(p.started) {
		p.endServerEpoch()
	}
	if p.serverEpoch == nil || p.serverEpoch.Err() != nil {
		p.started = started
		p.serverEpoch, p.endServerEpoch = context.WithCancel(context.Background())
	}
	conn.PgConn().CustomData()[serverEpochKey] = p.serverEpoch
	return nil
}

// retire keeps every connection that exists now from being used again.
func (p *primary) retire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.serverEpoch != nil {
		p.endServerEpoch()
	}
}

// serverEpochOf returns a context that ends when a registered connection is retired.
func serverEpochOf(conn *pgx.Conn) context.Context {
	return conn.PgConn().CustomData()[serverEpochKey].(context.Context)
}

func retired(conn *pgx.Conn) bool { return serverEpochOf(conn).Err() != nil }

// refuseRetired makes the pool replace a retired connection.
func refuseRetired(_ context.Context, conn *pgx.Conn) error {
	if retired(conn) {
		return driver.ErrBadConn
	}
	return nil
}

// worthPinging is the driver's own rule, except that it does not wait for a retired server, which may be silent.
func worthPinging(_ context.Context, pooled stdlib.ShouldPingParams) bool {
	return pooled.IdleDuration > time.Second && !retired(pooled.Conn)
}

// connect opens a registered connection outside the pool.
func (e *postgresEngine) connect(ctx context.Context) (*pgx.Conn, error) {
	conn, err := pgx.ConnectConfig(ctx, e.config)
	if err != nil {
		return nil, e.explain(err)
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if err := e.register(ctx, conn); err != nil {
		return nil, e.explain(errors.Join(err, conn.Close(ctx)))
	}
	return conn, nil
}

// findPrimary dials the database's name anew. Nothing else would show that the name has moved away from a server that
// still takes writes.
func (e *postgresEngine) findPrimary(ctx context.Context) error {
	conn, err := e.connect(ctx)
	if err != nil {
		return err
	}
	return conn.Close(ctx)
}
