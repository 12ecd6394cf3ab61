package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync/atomic"
	"syscall"
	"time"

	"example.com/sluice/internal/backoff"

	"golang.org/x/sys/unix"

	"example.com/sluice/agent/internal/engine"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/transient"
)

// command is one run of Exec.
type command struct {
	exec     *engine.Exec
	family   *family
	oomKills oomCounter
	// ended is closed when the output has ended, as streamErr says.
	ended     chan struct{}
	streamErr error
	// own is the command's process, once exited has found it.
	own *process
	// gone says that this process has been seen to have ended.
	gone atomic.Bool
}

// run returns the reason why it killed the command, if it did.
func (r *command) run(ctx context.Context, timeout time.Duration, stdout, stderr io.Writer) (copywork.Exit, error) {
	// The stream outlives ctx, so that a command which is just starting can be found.
	streaming, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	r.ended = make(chan struct{})
	defer func() { hangUp(); <-r.ended }()
	go func() {
		defer close(r.ended)
		r.streamErr = r.exec.Run(streaming, stdout, stderr, func() bool { return r.exited(streaming) })
		if r.own != nil {
			r.own.close()
		}
	}()
	timed, cancel := context.WithTimeoutCause(ctx, cmp.Or(timeout, math.MaxInt64), errTimedOut)
	defer cancel()
	code, why := r.await(timed)
	if errors.Is(why, errTimedOut) && r.wasInTime(ctx) {
		code, why = r.await(ctx)
	}
	if why == nil {
		return r.explain(code), nil
	}
	if err := r.kill(context.WithoutCancel(ctx)); err != nil {
		return copywork.Exit{}, copywork.Errorf(copywork.OutcomeUnknown, "%v, and the agent could not end the command: %v", why, err).
			WithRemedy("It may still be running. Stop the container to be sure.")
	}
	return r.killed(ctx), why
}

// exited asks the kernel as soon as it can, since an engine that waits for its output
// to be read may not answer.
func (r *command) exited(ctx context.Context) bool {
	if r.own == nil {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		state, err := r.exec.State(ctx)
		if err != nil || !state.Running {
			return true
		}
		if r.own, err = pinProcess(state.Pid); err != nil {
			return state.Pid != 0
		}
	}
	r.gone.Store(!r.own.alive())
	return r.gone.Load()
}

// wasInTime reports whether the command has ended, and only its output has not. Docker
// keeps that open for a while if a child has it, and a slow hub for any time.
func (r *command) wasInTime(ctx context.Context) bool {
	if r.gone.Load() {
		return true
	}
	pid, settled, err := r.leader(ctx)
	return err == nil && settled && pid == 0
}

// await waits for the end of the output, and then for the exit code.
func (r *command) await(ctx context.Context) (int, error) {
	select {
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	case <-r.ended:
	}
	crash.At("exec.drained")
	if r.streamErr != nil {
		return 0, r.streamErr
	}
	return r.awaitCode(ctx)
}

// awaitCode waits for a command whose output has ended before it, or whose end the engine
// has yet to note.
func (r *command) awaitCode(ctx context.Context) (int, error) {
	// A Podman whose service was restarted under a command says for ever that it runs.
	const patience = 10 * time.Second
	lived := time.Now()
	outputCut := false
	delays := backoff.Backoff{Min: time.Millisecond, Max: time.Second / 4}
	for {
		state, err := r.exec.State(ctx)
		lives, unknown := r.lives(state.Pid)
		if lives || unknown != nil {
			lived = time.Now()
		}
		// Podman keeps the output open for as long as the command runs, unless its service stops.
		if lives && state.Running && r.family.container.facts.Podman && !outputCut {
			outputCut = true
			crash.At("exec.cut")
		}
		switch {
		case ctx.Err() != nil:
			return 0, context.Cause(ctx)
		case transient.Is(err) && time.Since(lived) <= patience:
			// The engine keeps the code, so it is asked again.
		case err != nil:
			return 0, errCodeLost(err)
		case !state.Running && state.ExitCode != nil && outputCut:
			return 0, errOutputCut(*state.ExitCode)
		case !state.Running && state.ExitCode != nil:
			return *state.ExitCode, nil
		case time.Since(lived) > patience:
			return 0, errCodeLost(errors.New("it has ended, and the container engine has not noticed; some of its output may be lost too"))
		}
		time.Sleep(delays.Next())
	}
}

// lives reports whether the container has a process with this pid. It fails only with a transient error.
func (r *command) lives(pid int) (bool, error) {
	if pid == 0 {
		return false, nil
	}
	p, err := pinProcess(pid)
	if err != nil {
		return false, ifTransient(err)
	}
	defer p.close()
	belongs, err := p.belongsTo(r.family.container.Incarnation)
	return belongs && p.alive(), err
}

func errOutputCut(code int) error {
	const why = "the command exited %d, but the container engine broke off its output before that, so some of it may be lost"
	return copywork.Errorf(copywork.OutcomeUnknown, why, code).WithRemedy("It will not be run again.")
}

func errCodeLost(why error) error {
	return copywork.Errorf(copywork.OutcomeUnknown, "the command was started, but its exit code is lost: %v", why).WithRemedy("It will not be run again.")
}

// bySignal plus its number is the exit code of a process that a signal ended.
const bySignal = 128

// explain says no more than is known: an engine gives the same code for exit(137)
// as for SIGKILL.
func (r *command) explain(code int) copywork.Exit {
	exit, signal := copywork.Exit{Code: code}, syscall.Signal(code-bySignal)
	switch name := unix.SignalName(signal); {
	case signal == syscall.SIGKILL && r.oomKills.rose():
		exit.Cause, exit.Message = copywork.CauseMemory, "the kernel killed a process of the container for lack of memory while the command ran"
	case code > bySignal && !r.family.container.process.alive():
		exit.Message = "the container stopped while the command ran"
	case code > bySignal && name != "":
		exit.Message = fmt.Sprintf("the engine cannot tell an exit with code %d from death by %s", code, name)
	}
	return exit
}

// killPatience bounds the time from a cancel to its answer.
const killPatience = 6 * time.Second

// kill goes on until the engine has nothing more to start, and nothing is left alive.
func (r *command) kill(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, killPatience)
	defer cancel()
	c, started := r.family.container, false
	delays := backoff.Backoff{Min: time.Millisecond, Max: time.Second / 10}
	for ctx.Err() == nil {
		leader, settled, stateErr := r.leader(ctx)
		started = started || settled
		// Reading a process's environment can wait on a filesystem.
		alive, killErr := bounded(ctx, c.calls, c.source, c.Name, func(context.Context) (int, error) { return r.family.kill(leader) }, nil)
		switch {
		case killErr == nil && alive == 0 && (started || !c.process.alive()):
			return nil
		case ctx.Err() != nil: // the round before says more
		case killErr == nil && alive > 0:
			err = fmt.Errorf("%d of its processes outlived SIGKILL", alive)
		default:
			err = cmp.Or(killErr, stateErr)
		}
		time.Sleep(delays.Next())
	}
	return cmp.Or(err, errors.New("the engine does not say whether it has started"))
}

// leader returns the command's pid while it runs. settled says that it has started,
// or never will.
func (r *command) leader(ctx context.Context) (pid int, settled bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, killPatience/3)
	defer cancel()
	select {
	case <-r.ended:
		settled = true
	default:
	}
	state, err := r.exec.State(ctx)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return 0, false, errors.New("the engine does not say which process it is")
	case err != nil:
		return 0, false, err
	case state.Running:
		return state.Pid, state.Pid != 0, nil
	}
	return 0, settled || state.Pid != 0, nil
}

// killed passes on the last of the output, and describes the end. Once ctx has ended,
// it waits only a moment for that.
func (r *command) killed(ctx context.Context) copywork.Exit {
	exit := copywork.Exit{Code: bySignal + int(syscall.SIGKILL), Message: "it and its children were killed"}
	if strays := r.family.strays; strays > 0 {
		exit.Message = fmt.Sprintf("it and its known children were killed, but the agent cannot tell whose %d detached processes are, and left them running", strays)
	}
	select {
	case <-ctx.Done():
		select {
		case <-r.ended:
		case <-time.After(2 * time.Second):
		}
	case <-r.ended:
		// It may have exited by itself at the last moment.
		if state, err := r.exec.State(ctx); err == nil && !state.Running && state.ExitCode != nil {
			exit.Code = *state.ExitCode
		}
	}
	return exit
}
