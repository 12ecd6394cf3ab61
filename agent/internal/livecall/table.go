// Package livecall is the agent's end of the live path's protocol. It keeps the open calls of one control stream,
// and sends each call's output as far as the hub has given it credit. Package live describes the protocol.
package livecall

import (
	"context"
	"sync"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
)

// maxCalls bounds the open calls, most of which may be waiting for their turn.
const maxCalls = 4096

var errCanceled = copywork.Errorf(copywork.Canceled, "the hub has canceled the call")

// Table holds the open calls of one control stream. It is safe for concurrent use.
type Table struct {
	ctx  context.Context
	send func(live.Reply)

	mu    sync.Mutex
	calls map[string]*Call // by the id of the work
}

// NewTable returns a table whose calls end with ctx. send must be safe for concurrent use, and must not keep a
// reply's data after it has returned.
func NewTable(ctx context.Context, send func(live.Reply)) *Table {
	return &Table{ctx: ctx, send: send, calls: map[string]*Call{}}
}

// Open adds a call. Even with an error, which says why the call is refused, the caller must End the result.
func (t *Table) Open(work string, credit int64) (*Call, error) {
	c := &Call{table: t, work: work, credit: credit, granted: make(chan struct{}, 1)}
	c.ctx, c.cancel = context.WithCancelCause(t.ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.calls) >= maxCalls {
		return c, copywork.Errorf(copywork.Busy, "the agent has %d live calls open, which is its limit", maxCalls).
			WithRemedy("Try again shortly.")
	}
	t.calls[work] = c
	return c, nil
}

// Find returns the open call of a work, or nil.
func (t *Table) Find(work string) *Call {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.calls[work]
}

// Control applies a message from the hub. The call may have ended already.
func (t *Table) Control(control live.Control) {
	switch c := t.Find(control.Work); {
	case c == nil:
	case control.Cancel:
		c.cancel(errCanceled)
	default:
		c.grant(control.Credit)
		c.deliver(control.Input)
	}
}

func (t *Table) remove(work string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.calls, work)
}
