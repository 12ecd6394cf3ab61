package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/proc"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/signals"
	"example.com/sluice/internal/transient"
)

// exitCodeTimeout limits how long the engine may take to report the exit code of a process that is gone. If Podman's
// service is restarted while a command runs, Podman says for ever that the command is running.
const exitCodeTimeout = 10 * time.Second

// waitForCode polls the engine for the exit code. The command may outlive its output, and the engine may be late to
// notice that the command has ended.
func (c *Command) waitForCode(ctx context.Context) (container.ExecState, error) {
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
		if outlivesOutput && c.target.Info.KeepsOutputOpen && c.adopted == nil && !outputCut {
			outputCut = true
			crash.At("exec.cut")
		}
		hasCode := !state.Running && state.ExitCode != nil
		overdue := time.Since(lastAlive) > exitCodeTimeout
		switch {
		case ctx.Err() != nil:
			return state, context.Cause(ctx)
		case (transient.Is(err) || c.adopted != nil && container.IsDown(err)) && !overdue:
			// The engine keeps the exit code, so ask again.
		case err != nil:
			return state, errCodeLost(err)
		case hasCode && outputCut:
			return state, errOutputCut(*state.ExitCode)
		case hasCode:
			return state, nil
		case overdue && c.adopted != nil:
			return state, errCodeLost(
				errors.New("the agent was restarted meanwhile, and neither the kernel nor the engine has kept the code"),
			)
		case overdue:
			const why = "it has ended, and the container engine has not noticed; some of its output may be lost too"
			return state, errCodeLost(errors.New(why))
		}
		time.Sleep(delays.Next())
	}
}

// isAlive reports whether the container has a live process with this pid. It fails only with a transient error.
func (c *Command) isAlive(pid int) (bool, error) {
	if pid == 0 {
		return false, nil
	}
	p, err := openProcess(pid, c.target.Info.ID)
	if p == nil {
		return false, err
	}
	defer p.Close()
	return p.Alive(), nil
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

// describeExit explains an exit code as far as that is possible. An engine gives the same code for exit(137) as for
// death by SIGKILL.
func (c *Command) describeExit(state container.ExecState) copywork.Exit {
	code := *state.ExitCode
	exit := copywork.Exit{Code: code}
	signal := syscall.Signal(code - proc.SignalExitBase)
	signalName := unix.SignalName(signal)
	switch {
	case c.exec.FailedToStart(state, string(c.prefix.text)):
		reason, _, _ := strings.Cut(string(c.prefix.text), "\n")
		exit.Cause = copywork.CauseNotStarted
		exit.Message = "the container engine could not start the command: " + strings.TrimSpace(reason)
	case code > proc.SignalExitBase && signal == syscall.Signal(c.lastSignal.Load()):
		exit.Cause = copywork.CauseSignal
		exit.Signal = signals.Name(signal)
		exit.Message = fmt.Sprintf("the command was ended by %s, which a caller sent", exit.Signal)
	case signal == syscall.SIGKILL && c.oomKills.Increased():
		exit.Cause = copywork.CauseMemory
		exit.Message = "the kernel killed a process of the container for lack of memory while the command ran"
	case code > proc.SignalExitBase && !c.target.Init.Alive():
		exit.Message = "the container stopped while the command ran"
	case c.inputUnread:
		exit.Message = container.ErrInputUnread.Error()
	case code > proc.SignalExitBase && signalName != "":
		exit.Message = fmt.Sprintf("the engine cannot tell an exit with code %d from death by %s", code, signalName)
	}
	return exit
}

// outputPrefix keeps the first bytes of a command's output, in which an engine says why it could not start the command.
type outputPrefix struct {
	// text may be read once the output has ended.
	text []byte
	// overflowed says that the output is longer than any such message.
	overflowed atomic.Bool
}

const maxPrefixBytes = 8 << 10

func (o *outputPrefix) tee(w io.Writer) io.Writer { return io.MultiWriter(o, w) }

func (o *outputPrefix) Write(p []byte) (int, error) {
	room := maxPrefixBytes - len(o.text)
	o.text = append(o.text, p[:min(len(p), room)]...)
	if len(p) > room {
		o.overflowed.Store(true)
	}
	return len(p), nil
}
