package cri

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	tasks "github.com/containerd/containerd/api/services/tasks/v1"
	"google.golang.org/protobuf/types/known/anypb"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/transient"
)

// exec implements [container.Exec]. containerd keeps a process until it is deleted, so each exec that has been started
// has a goroutine which waits for its end and then deletes it.
type exec struct {
	client              *Client
	containerID, execID string
	spec                container.ExecSpec
	process             *anypb.Any

	// ended is closed once the process has ended, or containerd no longer knows it.
	ended chan struct{}

	mu    sync.Mutex
	state container.ExecState
	// stateErr is why the end of the process will never be known.
	stateErr error
}

// CreateExec implements [container.Engine].
func (h *Handle) CreateExec(ctx context.Context, spec container.ExecSpec) (container.Exec, error) {
	runtime, err := h.client.Version(ctx)
	if err != nil {
		return nil, err
	}
	if !runtime.RunsCommands() {
		const format = "the runtime %s cannot give a command an environment, a directory, a user or signals"
		return nil, copywork.Errorf(copywork.Unsupported, format, runtime.Name).
			WithRemedy("Commands in pods need containerd. Copies work without it.")
	}
	h.client.commands.takeOver(h.client)
	e := newExec(h.client, h.Info.ID, "sluice-"+rand.Text())
	e.spec = spec
	e.process, err = h.processFor(spec)
	return e, err
}

// ReopenExec implements [container.Engine].
func (h *Handle) ReopenExec(id string, _ time.Time) container.Exec {
	h.client.commands.takeOver(h.client)
	if e := h.client.commands.recovered[id]; e != nil {
		return e
	}
	containerID, execID, _ := strings.Cut(id, ".")
	e := newExec(h.client, containerID, execID)
	e.end(0, container.Refusal{Status: http.StatusNotFound, Message: "it has no record of the command"})
	return e
}

func newExec(client *Client, containerID, execID string) *exec {
	return &exec{client: client, containerID: containerID, execID: execID, ended: make(chan struct{})}
}

func (e *exec) ID() string { return e.containerID + "." + e.execID }

// Start fails with [copywork.OutcomeUnknown] if the command may have started. That error keeps no cause, because a
// caller that saw one worth retrying could run the command twice.
func (e *exec) Start(ctx context.Context) (container.Stream, error) {
	s, err := e.openStream()
	if err != nil {
		return nil, errNotStarted(err)
	}
	_, err = e.client.tasks.Exec(ctx, &tasks.ExecProcessRequest{
		ContainerID: e.containerID,
		ExecID:      e.execID,
		Spec:        e.process,
		Terminal:    e.spec.Terminal != nil,
		Stdin:       s.paths.stdin,
		Stdout:      s.paths.stdout,
		Stderr:      s.paths.stderr,
	})
	if err != nil {
		return nil, e.failStart(s, errNotStarted(err))
	}
	// A start that was abandoned halfway would leave a process of which nobody knows.
	started, err := e.client.tasks.Start(
		context.WithoutCancel(ctx), &tasks.StartRequest{ContainerID: e.containerID, ExecID: e.execID})
	if refusal, ok := errors.AsType[container.Refusal](err); ok && programError.MatchString(refusal.Message) {
		e.end(exitCodeFor(refusal.Message), nil)
		return startFailure(refusal.Message), e.failStart(s, nil)
	}
	if wasNotStarted(err) {
		return nil, e.failStart(s, err)
	}
	if err != nil {
		_ = s.Close()
		go e.resume()
		return nil, copywork.Errorf(copywork.OutcomeUnknown, "the command may have started, and then %v", err).
			WithRemedy("It will not be run again.")
	}
	e.setRunning(int(started.GetPid()))
	go e.awaitEnd(s.closed)
	return s, nil
}

// wasNotStarted reports whether the failure of a start shows that nothing ran. containerd can also fail after the
// process has begun, for example when it reads the pid.
func wasNotStarted(err error) bool {
	refusal, isRefusal := errors.AsType[container.Refusal](err)
	return isRefusal &&
		(refusal.Status == http.StatusConflict || strings.Contains(refusal.Message, "OCI runtime exec failed"))
}

// errNotStarted makes a refusal of an error that came before the request to start, so that it is known that nothing
// ran.
func errNotStarted(err error) error {
	if container.IsRefusal(err) {
		return err
	}
	return container.Refusal{Status: http.StatusServiceUnavailable, Message: err.Error()}
}

func (e *exec) failStart(s *stream, err error) error {
	_ = s.Close()
	go e.remove()
	return err
}

// programError matches the words in which runc, crun and runsc say that they cannot run a program, or enter its
// directory.
var programError = regexp.MustCompile(`(?i)exec: "|executable file|error finding executable|failed to load|chdir|` +
	`initial working directory`)

// exitCodeFor returns the code that a shell has for a program which it cannot run.
func exitCodeFor(message string) int {
	const cannotRun, notFound = 126, 127
	if strings.Contains(message, "not found") || strings.Contains(message, "no such file") {
		return notFound
	}
	return cannotRun
}

func (e *exec) setRunning(pid int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.state = container.ExecState{Running: true, Pid: pid}
}

func (e *exec) end(code int, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.state.Running = false
	e.state.ExitCode = &code
	e.stateErr = err
	close(e.ended)
}

// untilAnswered repeats a call while containerd is down. Its shims, and so the commands, outlive a restart.
func untilAnswered(call func(context.Context) error) error {
	delays := backoff.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for {
		err := call(context.Background())
		if !container.IsDown(err) && !transient.Is(err) {
			return err
		}
		time.Sleep(delays.Next())
	}
}

// awaitEnd records how the process ends. It deletes the process only once outputClosed is closed, because containerd
// then drops the output that has not been read.
func (e *exec) awaitEnd(outputClosed <-chan struct{}) {
	var exit *tasks.WaitResponse
	err := untilAnswered(func(ctx context.Context) (err error) {
		exit, err = e.client.tasks.Wait(ctx, &tasks.WaitRequest{ContainerID: e.containerID, ExecID: e.execID})
		return err
	})
	e.end(int(exit.GetExitStatus()), err)
	<-outputClosed
	e.remove()
}

// remove deletes the process and its FIFOs. If containerd refuses, the process goes together with its container.
func (e *exec) remove() {
	request := &tasks.DeleteProcessRequest{ContainerID: e.containerID, ExecID: e.execID}
	_ = untilAnswered(func(ctx context.Context) error {
		_, err := e.client.tasks.DeleteProcess(ctx, request)
		return err
	})
	e.client.commands.remove(e.ID())
}

func (e *exec) State(context.Context) (container.ExecState, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.state, e.stateErr
}

func (e *exec) Resize(ctx context.Context, size copywork.TerminalSize) error {
	_, err := e.client.tasks.ResizePty(ctx, &tasks.ResizePtyRequest{
		ContainerID: e.containerID,
		ExecID:      e.execID,
		Width:       uint32(size.Columns),
		Height:      uint32(size.Rows),
	})
	return err
}

func (e *exec) FailedToStart(state container.ExecState, _ string) bool {
	return state.ExitCode != nil && state.Pid == 0 && e.process != nil
}
