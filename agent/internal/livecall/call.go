package livecall

import (
	"context"
	"sync"

	"example.com/sluice/agent/internal/progress"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
)

// Call is one open call. It implements [live.Output], for one goroutine at a time.
//
// The last data is held back until End. So a small answer is one message, and a read that fails at its very end does
// not look complete to a caller who was told its length.
type Call struct {
	table  *Table
	work   string
	ctx    context.Context
	cancel context.CancelCauseFunc

	progress progress.Tracker

	// head and held have not been sent yet, and started says that something has.
	head    *live.Head
	held    []byte
	started bool

	mu     sync.Mutex
	credit int64
	// granted has a value when credit may have grown.
	granted chan struct{}
	onInput func(live.Input)
}

// Context returns a context that ends when the hub cancels the call, or the control stream ends.
func (c *Call) Context() context.Context { return c.ctx }

// Progress returns the record of what the call waits for.
func (c *Call) Progress() *progress.Tracker { return &c.progress }

// Begin implements [live.Output].
func (c *Call) Begin(head live.Head) { c.head = &head }

// Write implements [live.Output].
func (c *Call) Write(p []byte) (written int, err error) {
	for written < len(p) {
		if len(c.held) == live.MaxData {
			if err := c.Flush(); err != nil {
				return written, err
			}
		}
		n := min(len(p)-written, live.MaxData-len(c.held))
		c.held = append(c.held, p[written:written+n]...)
		written += n
	}
	return written, nil
}

// Flush implements [live.Output].
func (c *Call) Flush() error { return c.send(nil) }

// Rewind drops the output so far, so that the call can be served again. It reports false if some has been sent.
func (c *Call) Rewind() bool {
	c.head = nil
	c.held = nil
	return !c.started
}

// End sends the rest of the output with the receipt, and closes the call. If the call has failed, it sends only the
// receipt.
func (c *Call) End(receipt copywork.Receipt) {
	defer c.table.remove(c.work)
	defer c.cancel(nil)
	if receipt.Error != nil {
		c.Rewind()
	}
	_ = c.send(&receipt) // This fails only if the hub has stopped listening.
}

// send sends all that is held back, in as many replies as the credit requires. The last of them carries end.
func (c *Call) send(end *copywork.Receipt) error {
	rest := c.held
	c.held = c.held[:0]
	for {
		n, err := c.takeCredit(len(rest))
		if err != nil {
			return err
		}
		reply := live.Reply{Work: c.work, Head: c.head, Data: rest[:n]}
		rest = rest[n:]
		if len(rest) == 0 {
			reply.End = end
		}
		if !reply.IsEmpty() {
			c.table.send(reply)
			c.head = nil
			c.started = true
		}
		if len(rest) == 0 {
			return nil
		}
	}
}

// takeCredit returns how many of want bytes may be sent. It waits until that is at least one, unless want is 0.
func (c *Call) takeCredit(want int) (int, error) {
	for c.ctx.Err() == nil {
		c.mu.Lock()
		n := max(min(int64(want), c.credit), 0)
		c.credit -= n
		c.mu.Unlock()
		if n > 0 || want == 0 {
			return int(n), nil
		}
		c.progress.BeginWait(progress.Caller)
		select {
		case <-c.granted:
		case <-c.ctx.Done():
		}
		c.progress.EndWait(progress.Caller)
	}
	return 0, context.Cause(c.ctx)
}

func (c *Call) grant(credit int64) {
	c.mu.Lock()
	c.credit += credit
	c.mu.Unlock()
	select {
	case c.granted <- struct{}{}:
	default:
	}
}

// OnInput names the function that gets the call's input. The hub sends none before the first reply. That function must
// not wait, because it runs in the goroutine that reads the control stream.
func (c *Call) OnInput(receive func(live.Input)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onInput = receive
}

func (c *Call) deliver(in live.Input) {
	c.mu.Lock()
	receive := c.onInput
	c.mu.Unlock()
	if receive != nil && !in.IsEmpty() {
		receive(in)
	}
}
