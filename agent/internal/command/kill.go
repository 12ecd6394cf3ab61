package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
)

// killTimeout limits the time that a kill may take, and with it the time that a cancel waits for its answer.
const killTimeout = 6 * time.Second

// kill kills the command's processes again and again, until none is alive and the engine has none left to start.
func (c *Command) kill(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	var lastErr error
	everPastStart := false
	delays := backoff.Backoff{Min: time.Millisecond, Max: time.Second / 10}
	for ctx.Err() == nil {
		pid, pastStart, stateErr := c.runningPid(ctx)
		if pastStart {
			everPastStart = true
		}
		// Reading a process's environment can block on a filesystem that hangs.
		alive, killErr := c.target.CallWithTimeout(ctx, func(context.Context) (int, error) { return c.tree.kill(pid) })
		noneAlive := killErr == nil && alive == 0
		switch {
		case noneAlive && (everPastStart || !c.target.Init.Alive()):
			return nil
		case ctx.Err() != nil:
			// The timeout cut this round short, so the error of the round before says more.
		case killErr == nil && alive > 0:
			lastErr = fmt.Errorf("%d of its processes outlived SIGKILL", alive)
		default:
			lastErr = cmp.Or(killErr, stateErr)
		}
		time.Sleep(delays.Next())
	}
	if lastErr == nil {
		return errors.New("the engine does not say whether it has started")
	}
	return lastErr
}

// runningPid returns the command's pid, or 0 if the command is not running. pastStart says that the command has
// started or never will, so that no process is yet to come from the engine.
func (c *Command) runningPid(ctx context.Context) (pid int, pastStart bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, killTimeout/3)
	defer cancel()
	outputEnded := false
	select {
	case <-c.outputEnded:
		outputEnded = true
	default:
	}
	state, err := c.exec.State(ctx)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return 0, false, errors.New("the engine does not say which process it is")
	case err != nil:
		return 0, false, err
	case state.Running:
		return state.Pid, state.Pid != 0, nil
	}
	return 0, outputEnded || state.Pid != 0, nil
}

// describeKill waits until the last output of a killed command has been written, and describes the end. Once ctx has
// ended, it waits only two more seconds.
func (c *Command) describeKill(ctx context.Context) copywork.Exit {
	exit := copywork.Exit{Code: signalExitBase + int(syscall.SIGKILL), Message: "it and its children were killed"}
	if orphans := c.tree.unknownOrphans; orphans > 0 {
		exit.Message = fmt.Sprintf("it and its known children were killed, "+
			"but the agent cannot tell whose %d detached processes are, and left them running", orphans)
	}
	select {
	case <-ctx.Done():
		select {
		case <-c.outputEnded:
		case <-time.After(2 * time.Second):
		}
	case <-c.outputEnded:
		// The command may have exited by itself at the last moment.
		if state, err := c.exec.State(ctx); err == nil && !state.Running && state.ExitCode != nil {
			exit.Code = *state.ExitCode
		}
	}
	return exit
}
