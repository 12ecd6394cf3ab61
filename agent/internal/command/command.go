// Package command runs one command in a container through its engine. It enforces the timeout, finds out how the
// command ended, and kills the command with its children when it must.
//
// Start with [Command.Run]. control.go has what a caller can do while the command runs. kill.go ends a command, exit.go
// explains its end, and processtree.go finds the processes that belong to it, in the host's kernel or in gVisor's.
package command

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/gvisor"
	"example.com/sluice/agent/internal/proc"
	"example.com/sluice/agent/internal/progress"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/transient"
)

// Target is the container in which a command is to run.
type Target struct {
	Info   container.Info
	Engine container.Engine
	// Init is the container's first process. It must stay open until Run has returned.
	Init *proc.Process
	// GVisor is nil unless the container's processes are gVisor's, and not the host's.
	GVisor *gvisor.Container
	// CallWithTimeout runs a call that may block for good, and returns when ctx ends even if the call has not.
	CallWithTimeout func(ctx context.Context, call func(context.Context) (int, error)) (int, error)
	// ExplainRefusal returns the error for a command that the engine has refused to start.
	ExplainRefusal func(ctx context.Context, refusal error) error
	// SkipsGrace reports whether any grace is to end at once.
	SkipsGrace func() bool
}

// Record is what a later run of the agent needs in order to find a command again. The agent's queue keeps its JSON.
type Record struct {
	// Exec is the engine's id for the command.
	Exec    string    `json:"exec"`
	Created time.Time `json:"created"`
	// Marker and Ticks are the marker and the start time of the command's [processTree].
	Marker string `json:"marker"`
	Ticks  uint64 `json:"ticks"`
	// Process is the command's own process, as [Command.AwaitStart] has returned it.
	Process ProcessID `json:"process,omitzero"`
}

// Command is one run of a command. Run must be called once, and the other methods may be called meanwhile.
type Command struct {
	// Progress, if it is set before Run, is told while the engine is being asked to start the command.
	Progress *progress.Tracker

	Record Record

	target Target
	spec   copywork.Command
	exec   container.Exec
	// adopted is the same as exec for an adopted command, and otherwise nil.
	adopted  *adoptedExec
	tree     *processTree
	oomKills proc.OOMCounter

	// connected is closed when the engine has answered the request to start. After that, stream is set, unless the
	// engine refused or the command was adopted.
	connected chan struct{}
	stream    container.Stream
	// outputEnded is closed when the engine's stream has ended. After that, outputErr holds the stream's error, and
	// inputUnread says whether that was [container.ErrInputUnread].
	outputEnded chan struct{}
	outputErr   error
	inputUnread bool
	prefix      outputPrefix
	// process is the command's own process, once hasExited has found it.
	process *proc.Process
	// processEnded says that hasExited has seen that process end.
	processEnded atomic.Bool
	// lastSignal is the latest signal that a caller has sent.
	lastSignal atomic.Int32
	// endsInLine says that the latest input did not end in a newline.
	endsInLine atomic.Bool
}

const markerPrefix = "SLUICE_EXEC="

// Create has the engine prepare a command. Nothing runs yet.
func Create(ctx context.Context, target Target, workdir copywork.Path, spec copywork.Command) (*Command, error) {
	record := Record{Created: time.Now(), Marker: markerPrefix + rand.Text(), Ticks: proc.Now()}
	exec, err := target.Engine.CreateExec(ctx, container.ExecSpec{
		Args:     spec.Args,
		Env:      append(slices.Clone(spec.Env), record.Marker),
		Workdir:  workdir.String(),
		User:     spec.User,
		Stdin:    spec.Interactive || len(spec.Stdin) > 0,
		Terminal: spec.Terminal,
	})
	if err != nil {
		return nil, target.ExplainRefusal(ctx, err)
	}
	record.Exec = exec.ID()
	crash.At("exec.created")
	return newCommand(target, spec, record, exec), nil
}

func newCommand(target Target, spec copywork.Command, record Record, exec container.Exec) *Command {
	return &Command{
		Record:      record,
		target:      target,
		spec:        spec,
		exec:        exec,
		tree:        newProcessTree(target, record),
		oomKills:    target.Init.WatchOOMKills(),
		connected:   make(chan struct{}),
		outputEnded: make(chan struct{}),
	}
}

// ErrLeftRunning leaves the command running, if it is the cause with which Run's context ends.
var ErrLeftRunning = errors.New("the command was left running")

var errTimedOut = errors.New("the command timed out")

// Run runs the command, and writes nothing after it has returned. When the timeout passes, ctx ends or a writer
// fails, Run ends the command and its children, and the Exit says so. The error is
//
//   - [copywork.Canceled] if ctx ended before the start;
//   - what [Target.ExplainRefusal] returns, if the engine refused to run the command;
//   - [ErrLeftRunning] if that is why ctx ended;
//   - [copywork.OutcomeUnknown] if the command may still be running, or if its exit code or some output is lost.
func (c *Command) Run(ctx context.Context, stdout, stderr io.Writer) (copywork.Exit, error) {
	if c.adopted != nil {
		defer c.adopted.close()
	} else if ctx.Err() != nil {
		close(c.connected)
		close(c.outputEnded)
		return copywork.Exit{}, copywork.Errorf(copywork.Canceled, "the command was not started: %v", context.Cause(ctx))
	}
	exit, err := c.runOrKill(ctx, stdout, stderr)
	switch {
	case errors.Is(err, errTimedOut):
		exit.Cause = copywork.CauseTimeout
		exit.Message = fmt.Sprintf("the command ran past its timeout of %s; %s", c.spec.Timeout, exit.Message)
	case container.IsRefusal(err):
		return exit, c.target.ExplainRefusal(ctx, err)
	case errors.Is(err, copywork.OutcomeUnknown), errors.Is(err, ErrLeftRunning):
		return exit, err
	}
	return exit, nil
}

// runOrKill returns no error if the command ended by itself. Otherwise it ends the command, and returns the reason.
func (c *Command) runOrKill(ctx context.Context, stdout, stderr io.Writer) (copywork.Exit, error) {
	// The stream outlives ctx, so that a command which is just starting can still be found and killed.
	streamCtx, closeStream := context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		closeStream()
		<-c.outputEnded
	}()
	go c.follow(streamCtx, stdout, stderr)

	timeoutCtx, cancel := c.withTimeout(ctx)
	defer cancel()
	state, why := c.wait(timeoutCtx)
	if errors.Is(why, errTimedOut) && c.endedInTime(ctx) {
		state, why = c.wait(ctx)
	}
	if why == nil {
		return c.describeExit(state), nil
	}
	if errors.Is(why, ErrLeftRunning) {
		return copywork.Exit{}, why
	}
	ending := context.WithoutCancel(ctx)
	obeyed := c.spec.Grace > 0 && c.terminate(ending)
	if err := c.kill(ending); err != nil {
		const format = "%v, and the agent could not end the command: %v"
		return copywork.Exit{}, copywork.Errorf(copywork.OutcomeUnknown, format, why, err).
			WithRemedy("It may still be running. Stop the container to be sure.")
	}
	return c.describeKill(ctx, obeyed), why
}

func (c *Command) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.spec.Timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithDeadlineCause(ctx, c.Record.Created.Add(c.spec.Timeout), errTimedOut)
}

// follow starts the command and copies its output. For an adopted command, it only waits until the process has ended.
func (c *Command) follow(ctx context.Context, stdout, stderr io.Writer) {
	defer close(c.outputEnded)
	defer func() {
		if c.process != nil {
			c.process.Close()
		}
	}()
	if c.adopted != nil {
		close(c.connected)
		c.adopted.awaitExit(ctx)
		return
	}
	c.Progress.BeginWait(progress.Engine)
	c.stream, c.outputErr = c.exec.Start(ctx)
	c.Progress.EndWait(progress.Engine)
	close(c.connected)
	if c.outputErr != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { _ = c.stream.Close() })()
	go c.prepareInput(ctx)
	exited := func() bool { return c.hasExited(ctx) }
	c.outputErr = c.stream.CopyOutput(c.prefix.tee(stdout), c.prefix.tee(stderr), exited)
	if errors.Is(c.outputErr, container.ErrInputUnread) {
		c.outputErr = nil
		c.inputUnread = true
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

// openProcess returns nil if the container has no process with this pid. It fails only with a transient error.
func openProcess(pid int, containerID string) (*proc.Process, error) {
	p, err := proc.Open(pid)
	if err != nil {
		return nil, transient.Only(err)
	}
	belongs, err := p.BelongsTo(containerID)
	if !belongs {
		p.Close()
		return nil, err
	}
	return p, nil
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
func (c *Command) wait(ctx context.Context) (container.ExecState, error) {
	select {
	case <-ctx.Done():
		return container.ExecState{}, context.Cause(ctx)
	case <-c.outputEnded:
	}
	crash.At("exec.drained")
	if c.outputErr != nil {
		return container.ExecState{}, c.outputErr
	}
	return c.waitForCode(ctx)
}
