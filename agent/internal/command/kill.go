package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/proc"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
)

// killTimeout limits the time that a kill may take, and with it the time that a cancel waits for its answer.
const killTimeout = 6 * time.Second

// terminate sends SIGTERM to the command's processes, and reports whether they all ended within the command's grace.
func (c *Command) terminate(ctx context.Context) (obeyed bool) {
	ctx, cancel := context.WithTimeout(ctx, c.spec.Grace)
	defer cancel()
	signal := syscall.SIGTERM
	delays := backoff.Backoff{Min: 5 * time.Millisecond, Max: time.Second / 4}
	for ctx.Err() == nil && !c.target.SkipsGrace() {
		if pid, pastStart, _ := c.runningPid(ctx); pastStart {
			toSend := signal
			alive, err := c.inTree(ctx, func() (int, error) { return c.tree.signalAll(pid, toSend) })
			if err != nil || alive == 0 {
				return err == nil
			}
			signal = 0 // From now on the processes are only counted.
		}
		_ = delays.Wait(ctx)
	}
	return false
}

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
		alive, killErr := c.inTree(ctx, func() (int, error) { return c.tree.kill(pid) })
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
		return errors.New("the engine does not report whether the command has started")
	}
	return lastErr
}

// runningPid returns the command's pid, or 0 if the command is not running. pastStart says that the command has
// started or never will, so that no process is yet to come from the engine.
func (c *Command) runningPid(ctx context.Context) (pid int, pastStart bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, killTimeout/3)
	defer cancel()
	outputEnded := isClosed(c.outputEnded)
	state, err := c.exec.State(ctx)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return 0, false, errors.New("the engine did not report the command's process id in time")
	case err != nil:
		return 0, false, err
	case state.Running:
		return state.Pid, state.Pid != 0, nil
	}
	return 0, outputEnded || state.Pid != 0, nil
}

// describeKill waits until the last output of an ended command has been written, and describes the end. Once ctx has
// ended, it waits only two more seconds. obeyed says that SIGTERM was enough.
func (c *Command) describeKill(ctx context.Context, obeyed bool) copywork.Exit {
	signal, how := syscall.SIGKILL, "were killed"
	if obeyed {
		signal, how = syscall.SIGTERM, "ended after SIGTERM"
	} else if c.spec.Grace > 0 {
		how = "were sent SIGTERM, and then killed"
	}
	exit := copywork.Exit{Code: proc.SignalExitBase + int(signal), Message: "it and its children " + how}
	if orphans := c.tree.unknownOrphans.Load(); orphans > 0 {
		exit.Message = fmt.Sprintf("it and its known children %s, "+
			"but the agent cannot tell whose %d detached processes are, and left them running", how, orphans)
	}
	lastOutput, stop := backoff.Outlive(ctx, 2*time.Second)
	defer stop()
	select {
	case <-lastOutput.Done():
	case <-c.outputEnded:
		// The command may have handled SIGTERM, or exited by itself at the last moment.
		if code := c.lastExitCode(lastOutput, obeyed); code != nil {
			exit.Code = *code
		}
	}
	return exit
}

// lastExitCode returns the exit code that the engine has, or nil. With wait, it gives the engine time to get one.
func (c *Command) lastExitCode(ctx context.Context, wait bool) *int {
	var state container.ExecState
	var err error
	if wait {
		state, err = c.waitForCode(ctx)
	} else {
		state, err = c.exec.State(ctx)
	}
	if err != nil || state.Running {
		return nil
	}
	return state.ExitCode
}
