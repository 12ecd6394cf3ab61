package command

import (
	"context"
	"errors"
	"syscall"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
)

// AwaitStart reports whether the command is known to have started: the engine has named its process, or the output is
// longer than an engine's error message would be. It returns false if ctx or the output ends before that. The process
// is zero if it was not seen.
func (c *Command) AwaitStart(ctx context.Context) (process ProcessID, started bool) {
	pid := c.awaitPid(ctx, c.prefix.overflowed.Load)
	if pid == 0 && c.prefix.overflowed.Load() {
		pid, _, _ = c.runningPid(ctx)
	}
	process, _ = identify(pid, c.target.Info.ID) // Without it, a later run of the agent asks the engine.
	return process, pid != 0 || c.prefix.overflowed.Load()
}

// awaitPid polls the engine for the pid of the running command. It returns 0 if the command has ended, if ctx ends, or
// if giveUp returns true.
func (c *Command) awaitPid(ctx context.Context, giveUp func() bool) int {
	select {
	case <-c.connected:
	case <-ctx.Done():
		return 0
	}
	delays := backoff.Backoff{Min: 2 * time.Millisecond, Max: time.Second / 50}
	for ctx.Err() == nil && !giveUp() {
		ended := isClosed(c.outputEnded)
		pid, pastStart, _ := c.runningPid(ctx)
		if pid != 0 || pastStart && c.adopted != nil || ended {
			return pid
		}
		select {
		case <-c.outputEnded:
		case <-time.After(delays.Next()):
		}
	}
	return 0
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// Signal sends a signal for a caller. Which processes get it is explained at [processTree.signal].
func (c *Command) Signal(ctx context.Context, signal syscall.Signal) error {
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	pid, pastStart, _ := c.runningPid(ctx)
	if !pastStart {
		pid = c.awaitPid(ctx, func() bool { return false })
	}
	switch {
	case ctx.Err() != nil:
		return copywork.Errorf(copywork.Timeout, "the container engine has not reported the command's process id").
			WithRemedy("No signal was sent. Try again.")
	case pid == 0:
		return copywork.Errorf(copywork.NotRunning, "the command has ended")
	}
	c.lastSignal.Store(int32(signal))
	if _, err := c.inTree(ctx, func() (int, error) { return 0, c.tree.signal(pid, signal) }); err != nil {
		return copywork.AsError(err).Within("the agent cannot signal the command")
	}
	return nil
}

// inTree runs a call that reads the processes' environments, which can block on a filesystem that hangs.
func (c *Command) inTree(ctx context.Context, call func() (int, error)) (int, error) {
	return c.target.CallWithTimeout(ctx, func(context.Context) (int, error) { return call() })
}

// prepareInput sends the stdin that came with the request, or sizes the terminal. Docker before release 23 ignores the
// size in the request to start. Errors mean only that the command has ended, or does not read its input.
func (c *Command) prepareInput(ctx context.Context) {
	if size := c.spec.Terminal; size != nil {
		_ = c.exec.Resize(ctx, *size)
	}
	if len(c.spec.Stdin) > 0 && c.WriteInput(c.spec.Stdin) == nil {
		_ = c.CloseInput()
	}
}

var errNoStream = errors.New("the agent is not connected to the command")

// WriteInput passes p to the command, and waits while the command does not read. Only one call may run at a time.
func (c *Command) WriteInput(p []byte) error {
	<-c.connected
	if c.stream == nil {
		return errNoStream
	}
	c.endsInLine.Store(len(p) > 0 && p[len(p)-1] != '\n' && p[len(p)-1] != '\r')
	_, err := c.stream.Write(p)
	return err
}

// CloseInput ends the command's input. A terminal has no end, so it gets Ctrl-D, which means the end only at the start
// of a line.
func (c *Command) CloseInput() error {
	const ctrlD = 4
	<-c.connected
	switch {
	case c.stream == nil:
		return errNoStream
	case c.spec.Terminal == nil:
		return c.stream.CloseWrite()
	case c.endsInLine.Load():
		return c.WriteInput([]byte{ctrlD, ctrlD})
	}
	return c.WriteInput([]byte{ctrlD})
}

// Resize changes the size of the command's terminal.
func (c *Command) Resize(ctx context.Context, size copywork.TerminalSize) error {
	return c.exec.Resize(ctx, size)
}
