package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
)

// groupCommit lets transactions that arrive together share one SQLite transaction, and so one fsync. They run one at
// a time, and the member that finds no other waiting commits the whole group. A lone transaction therefore waits for
// nothing, and groups grow only as the disk falls behind.
type groupCommit struct {
	conn    statements // the writer, a pool of one connection
	waiting atomic.Int64

	turn sync.Mutex
	open *group // nil between groups
}

// maxGroup limits the members of a group, and so how long the first member waits for the commit.
const maxGroup = 64

type group struct {
	members int
	written bool
	ended   chan struct{}
	err     error // set before ended is closed
}

// atomically returns only once the group has ended, even if do failed or changed nothing, because do may have read
// what an earlier member wrote and has not yet committed.
func (c *groupCommit) atomically(ctx context.Context, do func(context.Context, writer) error) error {
	g, err := c.takeTurn(ctx, do)
	if g == nil {
		return err
	}
	<-g.ended
	return cmp.Or(g.err, err)
}

var errPanicked = errors.New("the transaction panicked")

func (c *groupCommit) takeTurn(ctx context.Context, do func(context.Context, writer) error) (g *group, err error) {
	c.waiting.Add(1)
	c.turn.Lock()
	defer c.turn.Unlock()
	c.waiting.Add(-1)
	if c.open == nil {
		if err := c.conn.exec(ctx, `BEGIN IMMEDIATE`); err != nil {
			return nil, err
		}
		c.open = &group{ended: make(chan struct{})}
	}
	m := &member{conn: &c.conn, group: c.open}
	defer func() { c.passOn(ctx, m.leave(ctx, err)) }()
	err = errPanicked // unless do returns
	return m.group, cmp.Or(do(ctx, m), m.failed)
}

// passOn leaves the group open if another transaction is waiting to join it, and otherwise ends it.
func (c *groupCommit) passOn(ctx context.Context, broken error) {
	g := c.open
	g.members++
	if broken == nil && g.members < maxGroup && c.waiting.Load() > 0 {
		return
	}
	c.end(ctx, broken)
}

// end commits the open group, unless it is broken.
func (c *groupCommit) end(ctx context.Context, broken error) {
	g := c.open
	g.err = broken
	if g.err == nil {
		g.err = c.conn.exec(ctx, `COMMIT`)
	}
	if g.err != nil {
		_ = c.conn.exec(ctx, `ROLLBACK`) // SQLite may have done so already
	}
	c.open = nil
	close(g.ended)
}

// betweenGroups calls do while the writer's connection is in no transaction, and keeps all transactions waiting.
func (c *groupCommit) betweenGroups(ctx context.Context, do func() error) error {
	c.turn.Lock()
	defer c.turn.Unlock()
	if c.open != nil {
		c.end(context.WithoutCancel(ctx), nil)
	}
	return do()
}

// member is one transaction of a group.
type member struct {
	conn  *statements
	group *group
	// wrote says that the member has changes to undo if it fails, and saved says that it has a savepoint for that.
	// The first member to write needs no savepoint, which spares SQLite a copy of each page.
	wrote, saved bool
	// failed is the first error from SQLite, which may have rolled back the whole group.
	failed error
}

func (m *member) query(ctx context.Context, scan func(*sql.Rows) error, statement string, args ...any) error {
	if m.failed == nil {
		m.failed = m.conn.query(ctx, scan, statement, args...)
	}
	return m.failed
}

func (m *member) exec(ctx context.Context, statement string, args ...any) error {
	if m.failed == nil && !m.wrote && m.group.written {
		m.failed = m.conn.exec(ctx, `SAVEPOINT member`)
		m.saved = m.failed == nil
	}
	if m.failed == nil {
		m.wrote = true
		m.failed = m.conn.exec(ctx, statement, args...)
	}
	return m.failed
}

// lock and forUpdate have nothing to do, since members run one at a time.
func (*member) lock(context.Context, string) error { return nil }
func (*member) forUpdate() string                  { return "" }

func (m *member) nextSeq(ctx context.Context) (seq int64, err error) {
	if err := m.exec(ctx, `UPDATE sequence SET last = last + 1`); err != nil {
		return 0, err
	}
	err = m.query(ctx, into(&seq), `SELECT last FROM sequence`)
	return seq, err
}

func (m *member) setSeq(ctx context.Context, last int64) error {
	return m.exec(ctx, `UPDATE sequence SET last = ?`, last)
}

// leave keeps or undoes what the member wrote. If it returns an error, the whole group's changes are lost.
func (m *member) leave(ctx context.Context, outcome error) error {
	// BEGIN succeeds only if SQLite has already rolled back the group's transaction.
	if m.failed != nil && m.conn.exec(ctx, `BEGIN`) == nil {
		return m.failed
	}
	switch keep := outcome == nil; {
	case !m.wrote:
		return nil
	case keep && m.saved:
		return m.conn.exec(ctx, `RELEASE member`)
	case keep:
		m.group.written = true
		return nil
	case m.saved:
		return errors.Join(m.conn.exec(ctx, `ROLLBACK TO member`), m.conn.exec(ctx, `RELEASE member`))
	}
	return errors.Join(m.conn.exec(ctx, `ROLLBACK`), m.conn.exec(ctx, `BEGIN IMMEDIATE`))
}
