package command

import (
	"context"
	"errors"
	"sync"
	"time"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/proc"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/transient"
)

// Adopt returns a command that an earlier run of the agent has started. It has no input and no output.
func Adopt(target Target, spec copywork.Command, record Record) *Command {
	adopted := &adoptedExec{
		Exec:        target.Engine.ReopenExec(record.Exec, record.Created),
		containerID: target.Info.ID,
		known:       record.Process,
	}
	c := newCommand(target, spec, record, adopted)
	c.adopted = adopted
	return c
}

// ProcessID tells a process from any later one that has its pid.
type ProcessID struct {
	Pid       int    `json:"pid"`
	StartTime uint64 `json:"start_time"`
}

// adoptedExec is the [container.Exec] of an adopted command. It asks the kernel first, because an engine that has
// failed to deliver a command's output can take the command for ended, and then never learns its exit code.
type adoptedExec struct {
	container.Exec
	containerID string

	mu sync.Mutex
	// known is zero if the agent stopped before it had seen the process, until the engine names it.
	known ProcessID
	// watch is nil until the process is found, and stays so if it had ended by then.
	watch *proc.ExitWatch
}

func (a *adoptedExec) State(ctx context.Context) (container.ExecState, error) {
	pid, watch, err := a.find(0)
	if err != nil {
		return container.ExecState{}, err
	}
	if watch != nil && !watch.Exited() {
		return container.ExecState{Running: true, Pid: pid}, nil
	}
	if watch != nil {
		if code, known := watch.ExitCode(); known {
			return container.ExecState{Pid: pid, ExitCode: &code}, nil
		}
	}
	state, err := a.Exec.State(ctx)
	switch {
	case err != nil:
	case pid != 0 && state.Running: // The engine has yet to notice the end.
		state = container.ExecState{Pid: pid}
	case pid != 0:
		state.Pid = pid
	case state.Running:
		_, _, err = a.find(state.Pid)
	}
	return state, err
}

// find returns the command's pid, or 0, and a watch if it was found alive. enginePid is what the engine says, or 0.
func (a *adoptedExec) find(enginePid int) (pid int, _ *proc.ExitWatch, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.known.Pid == 0 {
		a.known, err = identify(enginePid, a.containerID)
	}
	if a.known.Pid != 0 && a.watch == nil {
		a.watch, err = watchExit(a.known, a.containerID)
	}
	return a.known.Pid, a.watch, err
}

// identify returns the zero ProcessID if the container has no process with this pid.
func identify(pid int, containerID string) (ProcessID, error) {
	p, err := openProcess(pid, containerID)
	if p == nil {
		return ProcessID{}, err
	}
	defer p.Close()
	status, err := p.Status()
	if err != nil {
		return ProcessID{}, transient.Only(err)
	}
	return ProcessID{Pid: pid, StartTime: status.StartTime}, nil
}

// watchExit returns nil if the process has ended.
func watchExit(id ProcessID, containerID string) (watch *proc.ExitWatch, err error) {
	p, err := openProcess(id.Pid, containerID)
	if p == nil {
		return nil, err
	}
	defer p.Close()
	status, err := p.Status()
	if err == nil && status.StartTime == id.StartTime {
		watch, err = p.WatchExit()
	}
	if errors.Is(err, proc.ErrNoProcess) {
		err = nil
	}
	return watch, err
}

// awaitExit waits for the end of the command's process.
func (a *adoptedExec) awaitExit(ctx context.Context) {
	delays := backoff.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	for {
		state, err := a.State(ctx)
		if err == nil && !state.Running || container.IsRefusal(err) {
			return
		}
		if _, watch, _ := a.find(0); watch != nil {
			watch.Wait(ctx)
		}
		if delays.Wait(ctx) != nil {
			return
		}
	}
}

func (a *adoptedExec) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.watch != nil {
		a.watch.Close()
	}
}
