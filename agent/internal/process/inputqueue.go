package process

import (
	"context"
	"sync"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
)

// inputQueue holds what has arrived on one attachment, until the command takes it.
type inputQueue struct {
	process *Process
	client  string
	// arrived has a value when there may be something pending, and due when the status should be sent.
	arrived, due chan struct{}

	mu      sync.Mutex
	pending live.InputQueue
	status  copywork.InputStatus
	// sent is the status that the hub was last told.
	sent copywork.InputStatus
	// window is how far the limit is ahead of the offset. Beyond the initial window, its memory is
	// borrowed, and loans has the function that gives each part back.
	window int64
	loans  []func()
	// reminder makes a small change of the status due after delay. A reply with output may have carried it by then.
	reminder *time.Timer
	delay    time.Duration
}

// statusDelay is longer than a terminal takes to echo a keystroke, so that one message has both the echo and the
// status.
const statusDelay = 20 * time.Millisecond

func (p *Process) newInputQueue(target live.Target) (*inputQueue, error) {
	done, closed := p.stdin.progressOf(target.Client)
	if target.InputOffset > done.offset && !closed {
		const message = "the command has %d bytes of this client's input, so it cannot go on at offset %d"
		return nil, copywork.Errorf(copywork.Conflict, message, done.offset, target.InputOffset).
			WithRemedy("Send the input from the offset that was last acknowledged, under the same client.")
	}
	q := &inputQueue{
		process: p,
		client:  target.Client,
		arrived: make(chan struct{}, 1),
		due:     make(chan struct{}, 1),
		status:  copywork.InputStatus{Offset: target.InputOffset, Closed: closed},
		window:  live.InitialInputWindow,
	}
	if target.Output != live.NoOutput {
		q.delay = statusDelay
	}
	q.reminder = time.AfterFunc(statusDelay, func() { wake(q.due) })
	return q, nil
}

func wake(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// add never waits. The hub stays within the limit that it was told, which bounds what is pending.
func (q *inputQueue) add(in live.Input) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.status.Closed {
		q.pending.Add(in)
	}
	wake(q.arrived)
}

// drain passes the input to the command until ctx ends, or the input does.
func (q *inputQueue) drain(ctx context.Context) {
	for ctx.Err() == nil {
		in, offset := q.take()
		if in.IsEmpty() {
			select {
			case <-q.arrived:
			case <-ctx.Done():
			}
			continue
		}
		if q.process.write(ctx, q.client, offset, in) {
			q.advance(int64(len(in.Data)), in.EOF)
		} else {
			q.advance(0, true)
		}
	}
}

func (q *inputQueue) take() (in live.Input, offset int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pending) > 0 {
		in = q.pending[0]
		q.pending[0] = live.Input{}
		q.pending = q.pending[1:]
	}
	return in, q.status.Offset
}

func (q *inputQueue) advance(n int64, closed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.status.Closed {
		return
	}
	if q.status.Offset == q.sent.Offset {
		q.reminder.Reset(q.delay)
	}
	q.status.Offset += n
	q.status.Closed = closed
	switch {
	case closed:
		q.pending = nil
		wake(q.due)
	case q.status.Offset-q.sent.Offset >= q.window/4:
		q.grow()
		wake(q.due)
	}
}

// grow doubles the window of a client that sends much, as far as there is memory to spare.
func (q *inputQueue) grow() {
	for want := min(2*q.window, live.MaxInputWindow); q.window < want; q.window += chunkSize {
		release := q.process.borrowChunk()
		if release == nil {
			return
		}
		q.loans = append(q.loans, release)
	}
}

// takeStatus returns the status if the hub has not been told of it.
func (q *inputQueue) takeStatus() (_ copywork.InputStatus, changed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.status.Limit = q.status.Offset + q.window
	changed = q.status != q.sent
	q.sent = q.status
	return q.status, changed
}

func (q *inputQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.reminder.Stop()
	q.status.Closed = true
	q.pending = nil
	for _, release := range q.loans {
		release()
	}
}
