// Package command runs one command in a container through its engine. It enforces the timeout, finds out how the
// command ended, and kills the command with its children when it must.
//
// Start with [Command.Run]. kill.go ends a command, and processtree.go finds the processes that belong to it.
package command

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/proc"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/transient"
)

// Target is the running container in which a command is to run.
type Target struct {
	Info   container.Info
	Engine container.Engine
	// Init is the container's first process. It must stay open until Run has returned.
	Init *proc.Process
	// CallWithTimeout runs a call that may block for good, and returns when ctx ends even if the call has not.
	CallWithTimeout func(ctx context.Context, call func(context.Context) (int, error)) (int, error)
}

// Command is one run of a command.
type Command struct {
	target   Target
	timeout  time.Duration
	exec     container.Exec
	tree     *processTree
	oomKills proc.OOMCounter

	// outputEnded is closed when the engine's stream has ended. After that, outputErr holds the stream's error.
	outputEnded chan struct{}
	outputErr   error
	// process is the command's own process, once hasExited has found it.
	process *proc.Process
	// processEnded says that hasExited has seen that process end.
	processEnded atomic.Bool
}

// Create has the engine prepare a command. Nothing runs yet.
func Create(ctx context.Context, target Target, workdir copywork.Path, cmd copywork.Command) (*Command, error) {
	marker := "SLUICE_EXEC=" + rand.Text()
	c := &Command{
		target:      target,
		timeout:     cmd.Timeout,
		tree:        newProcessTree(target, marker),
		oomKills:    target.Init.WatchOOMKills(),
		outputEnded: make(chan struct{}),
	}
	env := append(slices.Clone(cmd.Env), marker)
	exec, err := target.Engine.CreateExec(ctx, workdir.String(), cmd.Args, env)
	if err != nil {
		return nil, err
	}
	c.exec = exec
	crash.At("exec.created")
	return c, nil
}

var errTimedOut = errors.New("the command timed out")

// Run runs the command, and writes nothing after it has returned. When the timeout passes, ctx ends or a writer
// fails, Run kills the command and its children, and the Exit says so. The error is
//
//   - [copywork.Canceled] if ctx ended before the start;
//   - a [container.Refusal] if the engine refused to run the command;
//   - [copywork.OutcomeUnknown] if the command may still be running, or if its exit code or some output is lost.
func (c *Command) Run(ctx context.Context, stdout, stderr io.Writer) (copywork.Exit, error) {
	if ctx.Err() != nil {
		return copywork.Exit{}, copywork.Errorf(copywork.Canceled, "the command was not started: %v", context.Cause(ctx))
	}
	exit, err := c.runOrKill(ctx, stdout, stderr)
	if errors.Is(err, errTimedOut) {
		exit.Cause = copywork.CauseTimeout
		exit.Message = fmt.Sprintf("the command ran past its timeout of %s; %s", c.timeout, exit.Message)
	}
	if container.IsRefusal(err) || errors.Is(err, copywork.OutcomeUnknown) {
		return exit, err
	}
	return exit, nil
}

// runOrKill returns no error if the command ended by itself. Otherwise it kills the command, and returns the reason.
func (c *Command) runOrKill(ctx context.Context, stdout, stderr io.Writer) (copywork.Exit, error) {
	// The stream outlives ctx, so that a command which is just starting can still be found and killed.
	streamCtx, closeStream := context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		closeStream()
		<-c.outputEnded
	}()
	go c.stream(streamCtx, stdout, stderr)

	timeoutCtx, cancel := context.WithTimeoutCause(ctx, cmp.Or(c.timeout, math.MaxInt64), errTimedOut)
	defer cancel()
	code, why := c.wait(timeoutCtx)
	if errors.Is(why, errTimedOut) && c.endedInTime(ctx) {
		code, why = c.wait(ctx)
	}
	if why == nil {
		return c.describeExit(code), nil
	}
	if err := c.kill(context.WithoutCancel(ctx)); err != nil {
		const format = "%v, and the agent could not end the command: %v"
		return copywork.Exit{}, copywork.Errorf(copywork.OutcomeUnknown, format, why, err).
			WithRemedy("It may still be running. Stop the container to be sure.")
	}
	return c.describeKill(ctx), why
}

// stream starts the command and copies its output.
func (c *Command) stream(ctx context.Context, stdout, stderr io.Writer) {
	defer close(c.outputEnded)
	c.outputErr = c.exec.Run(ctx, stdout, stderr, func() bool { return c.hasExited(ctx) })
	if c.process != nil {
		c.process.Close()
	}
}

// hasExited reports whether the command's process has ended. It asks the engine only until it knows the process,
// and then asks the kernel, because an engine may not answer while it waits for its output to be read.
func (c *Command) hasExited(ctx context.Context) bool {
	if c.process == nil {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		state, err := c.exec.State(ctx)
		if err != nil || !state.Running {
			return true
		}
		c.process, err = proc.Open(state.Pid)
		if err != nil {
			return state.Pid != 0
		}
	}
	ended := !c.process.Alive()
	c.processEnded.Store(ended)
	return ended
}

// endedInTime reports whether the command has ended, and only its output has not. Docker keeps the output open for
// a while if a child process has inherited it, and a slow hub can hold the output up for any time.
func (c *Command) endedInTime(ctx context.Context) bool {
	if c.processEnded.Load() {
		return true
	}
	pid, pastStart, err := c.runningPid(ctx)
	return err == nil && pastStart && pid == 0
}

// wait waits for the end of the output, and then for the exit code.
func (c *Command) wait(ctx context.Context) (int, error) {
	select {
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	case <-c.outputEnded:
	}
	crash.At("exec.drained")
	if c.outputErr != nil {
		return 0, c.outputErr
	}
	return c.waitForCode(ctx)
}

// exitCodeTimeout limits how long the engine may take to report the exit code of a process that is gone. If Podman's
// service is restarted while a command runs, Podman says for ever that the command is running.
const exitCodeTimeout = 10 * time.Second

// waitForCode polls the engine for the exit code. The command may outlive its output, and the engine may be late to
// notice that the command has ended.
func (c *Command) waitForCode(ctx context.Context) (int, error) {
	lastAlive := time.Now()
	outputCut := false
	delays := backoff.Backoff{Min: time.Millisecond, Max: time.Second / 4}
	for {
		state, err := c.exec.State(ctx)
		alive, aliveErr := c.isAlive(state.Pid)
		if alive || aliveErr != nil {
			lastAlive = time.Now()
		}
		// Podman keeps the output open for as long as the command runs, unless its service stops.
		outlivesOutput := alive && state.Running
		if outlivesOutput && c.target.Info.KeepsOutputOpen && !outputCut {
			outputCut = true
			crash.At("exec.cut")
		}
		hasCode := !state.Running && state.ExitCode != nil
		overdue := time.Since(lastAlive) > exitCodeTimeout
		switch {
		case ctx.Err() != nil:
			return 0, context.Cause(ctx)
		case transient.Is(err) && !overdue:
			// The engine keeps the exit code, so ask again.
		case err != nil:
			return 0, errCodeLost(err)
		case hasCode && outputCut:
			return 0, errOutputCut(*state.ExitCode)
		case hasCode:
			return *state.ExitCode, nil
		case overdue:
			const why = "it has ended, and the container engine has not noticed; some of its output may be lost too"
			return 0, errCodeLost(errors.New(why))
		}
		time.Sleep(delays.Next())
	}
}

// isAlive reports whether the container has a live process with this pid. It fails only with a transient error.
func (c *Command) isAlive(pid int) (bool, error) {
	if pid == 0 {
		return false, nil
	}
	p, err := proc.Open(pid)
	if err != nil {
		return false, transient.Only(err)
	}
	defer p.Close()
	belongs, err := p.BelongsTo(c.target.Info.ID)
	return belongs && p.Alive(), err
}

func errOutputCut(code int) error {
	const format = "the command exited %d, but the container engine broke off its output before that, " +
		"so some of it may be lost"
	return copywork.Errorf(copywork.OutcomeUnknown, format, code).WithRemedy("It will not be run again.")
}

func errCodeLost(why error) error {
	return copywork.Errorf(copywork.OutcomeUnknown, "the command was started, but its exit code is lost: %v", why).
		WithRemedy("It will not be run again.")
}

// signalExitBase plus the number of a signal is the exit code of a process that the signal ended.
const signalExitBase = 128

// describeExit explains an exit code as far as that is possible. An engine gives the same code for exit(137) as for
// death by SIGKILL.
func (c *Command) describeExit(code int) copywork.Exit {
	exit := copywork.Exit{Code: code}
	signal := syscall.Signal(code - signalExitBase)
	signalName := unix.SignalName(signal)
	switch {
	case signal == syscall.SIGKILL && c.oomKills.Increased():
		exit.Cause = copywork.CauseMemory
		exit.Message = "the kernel killed a process of the container for lack of memory while the command ran"
	case code > signalExitBase && !c.target.Init.Alive():
		exit.Message = "the container stopped while the command ran"
	case code > signalExitBase && signalName != "":
		exit.Message = fmt.Sprintf("the engine cannot tell an exit with code %d from death by %s", code, signalName)
	}
	return exit
}
