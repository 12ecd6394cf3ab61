// Package process connects callers to the commands that are running. It keeps each process's latest output, passes on
// its input, and finds a command for a signal. It does not start or end commands.
//
// Start with [Table]. buffer.go has the output, stdin.go and inputqueue.go have the input, and attachment.go serves
// both to one caller.
package process

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"example.com/sluice/agent/internal/permit"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
)

// Limits bounds what a table holds.
type Limits struct {
	// BufferBytes bounds the output that one process keeps.
	BufferBytes int64
	// TotalBufferBytes bounds what all outputs and inputs take beyond their minimum. One sandbox gets a quarter.
	TotalBufferBytes int64
	// Attachments bounds those of the host, and SandboxAttachments those of each sandbox.
	Attachments, SandboxAttachments int
}

// Command is what a caller can do to a running command.
type Command interface {
	Signal(context.Context, syscall.Signal) error
	WriteInput([]byte) error
	CloseInput() error
	Resize(context.Context, copywork.TerminalSize) error
}

// Table holds the commands that are running. It is safe for concurrent use.
type Table struct {
	limits Limits
	// memory has one permit for each chunkSize bytes.
	memory       *permit.Pool
	attachments  *permit.Pool
	smallReplies *rate.Limiter

	mu     sync.Mutex
	byWork map[string]*Process
}

// NewTable returns an empty table.
func NewTable(limits Limits) *Table {
	chunks := int(limits.TotalBufferBytes / chunkSize)
	return &Table{
		limits:       limits,
		memory:       permit.NewPool(chunks, chunks/4),
		attachments:  permit.NewPool(limits.Attachments, limits.SandboxAttachments),
		smallReplies: rate.NewLimiter(smallRepliesOfHost, smallRepliesOfHost),
		byWork:       map[string]*Process{},
	}
}

// Add lists the command of a work until [Process.Remove] is called. Without takesInput, its input is closed.
func (t *Table) Add(work copywork.Work, takesInput bool) *Process {
	p := &Process{table: t, work: work, connected: make(chan struct{}), removed: make(chan struct{})}
	p.Output = newBuffer(t.limits.BufferBytes, p.borrowChunk)
	p.readers.output = p.Output
	p.readers.takeoverAfter = 10 * time.Second
	p.stdin.turn = make(chan struct{}, 1)
	p.stdin.closed = !takesInput
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byWork[work.ID] = p
	return p
}

// errNotRunning tells the hub to look at the work's record, which has or will have the receipt and the last output.
var errNotRunning = copywork.Errorf(copywork.NotRunning, "the command is not running")

func (t *Table) find(work string) (*Process, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.byWork[work]; p != nil {
		return p, nil
	}
	return nil, errNotRunning
}

// WaitsForReader reports whether the command of a work is held back because its caller has not read its output.
func (t *Table) WaitsForReader(work string) bool {
	p, err := t.find(work)
	return err == nil && p.Output.blocked.Load() > 0
}

// Signal sends the target's signal, unless its client has sent one before.
func (t *Table) Signal(ctx context.Context, target live.Target) error {
	p, err := t.find(target.Work)
	if err != nil {
		return err
	}
	select {
	case <-p.connected:
	case <-p.removed:
		return errNotRunning
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(10 * time.Second):
		return copywork.Errorf(copywork.Busy, "the agent has been restarted, and is still looking for the command").
			WithRemedy("No signal was sent. Check that the container engine runs, and try again.")
	}
	p.mu.Lock()
	_, repeated := p.signaled.get(target.Client)
	p.signaled.put(target.Client, struct{}{})
	p.mu.Unlock()
	if repeated {
		return nil
	}
	// The signal must be sent even if the hub disconnects, because the repeated call would be taken for a duplicate.
	err = p.command.Signal(context.WithoutCancel(ctx), target.Signal)
	if err != nil {
		p.mu.Lock()
		p.signaled.remove(target.Client)
		p.mu.Unlock()
	}
	return err
}

func (t *Table) acquireAttachment(work copywork.Work) (release func(), err error) {
	const remedy = "Try again when some have left. The limit follows from those under [commands] in agent.toml."
	release, err = t.attachments.TryAcquire(work.Incarnation)
	switch {
	case errors.Is(err, permit.ErrSandboxFull):
		const message = "%d callers are attached to the commands of %s, which is the limit for one sandbox"
		return nil, copywork.Errorf(copywork.Busy, message, t.limits.SandboxAttachments, work.Sandbox).WithRemedy(remedy)
	case err != nil:
		const message = "%d callers are attached to the agent's commands, which is its limit"
		return nil, copywork.Errorf(copywork.Busy, message, t.limits.Attachments).WithRemedy(remedy)
	}
	return release, nil
}
