package engine

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/copywork"
)

// exec implements [container.Exec].
type exec struct {
	client *Client
	id     string
	podman bool
	spec   container.ExecSpec
}

// CreateExec prepares a command in the container that has this id. Nothing runs yet.
func (c *Client) CreateExec(ctx context.Context, id string, spec container.ExecSpec) (container.Exec, error) {
	facts, err := c.Facts(ctx)
	if err != nil {
		return nil, err
	}
	request := struct {
		Cmd, Env                                     []string
		WorkingDir, User, DetachKeys                 string
		AttachStdin, AttachStdout, AttachStderr, Tty bool
	}{
		Cmd:          spec.Args,
		Env:          spec.Env,
		WorkingDir:   spec.Workdir,
		User:         spec.User,
		DetachKeys:   impossibleDetachKeys(),
		AttachStdin:  spec.Stdin,
		AttachStdout: true,
		AttachStderr: true,
		Tty:          spec.Terminal != nil,
	}
	var reply struct{ ID string }
	if err := c.call(ctx, http.MethodPost, "/containers/"+id+"/exec", request, &reply); err != nil {
		return nil, err
	}
	return &exec{client: c, id: reply.ID, podman: facts.Podman, spec: spec}, nil
}

// impossibleDetachKeys returns a sequence that no input has. An engine's detach keys cannot be turned off, and would
// cut the agent off from the command. The engine holds the first key back until it has seen the next, so that is one
// which is rarely typed.
func impossibleDetachKeys() string {
	return "ctrl-^," + strings.Join(strings.Split(rand.Text(), ""), ",")
}

func (e *exec) ID() string { return e.id }

func (e *exec) route(action string) string { return "/exec/" + url.PathEscape(e.id) + "/" + action }

// Start starts the command at most once, because net/http repeats a POST only if none of it was sent. It fails with a
// [container.Refusal] or with [copywork.OutcomeUnknown]. The second keeps no cause, because a caller that saw one worth
// retrying could run the command twice.
func (e *exec) Start(ctx context.Context) (container.Stream, error) {
	request := startRequest{}
	if size := e.spec.Terminal; size != nil {
		request = startRequest{Tty: true, ConsoleSize: []uint16{size.Rows, size.Columns}, H: size.Rows, W: size.Columns}
	}
	conn, err := e.client.hijack(ctx, e.route("start"), request)
	if container.IsRefusal(err) {
		return nil, err
	}
	if err != nil {
		return nil, copywork.Errorf(copywork.OutcomeUnknown, "the command may have started, and then %v", err).
			WithRemedy("It will not be run again.")
	}
	return &stream{duplex: conn, raw: request.Tty, reportsUnreadInput: e.podman && e.spec.Stdin}, nil
}

// startRequest gives a terminal's size as Docker 23 and later take it, and as Podman does.
type startRequest struct {
	Detach, Tty bool
	ConsoleSize []uint16 `json:",omitempty"`
	H           uint16   `json:"h,omitempty"`
	W           uint16   `json:"w,omitempty"`
}

func (e *exec) State(ctx context.Context) (state container.ExecState, err error) {
	err = e.client.call(ctx, http.MethodGet, e.route("json"), nil, &state)
	return state, err
}

func (e *exec) Resize(ctx context.Context, size copywork.TerminalSize) error {
	query := url.Values{"h": {strconv.Itoa(int(size.Rows))}, "w": {strconv.Itoa(int(size.Columns))}}
	return e.client.call(ctx, http.MethodPost, e.route("resize")+"?"+query.Encode(), nil, nil)
}

// These are the exit codes that the engines give to a program which they cannot run.
const (
	exitCannotRun = 126
	exitNotFound  = 127
)

// FailedToStart reports whether the command never had a process. Docker shows that by a missing pid. Podman forgets the
// pid of every command that has ended, so there the exit code and the output decide.
func (e *exec) FailedToStart(state container.ExecState, output string) bool {
	if state.Running || state.ExitCode == nil || state.Pid != 0 {
		return false
	}
	if !e.podman {
		return true
	}
	hasCode := *state.ExitCode == exitCannotRun || *state.ExitCode == exitNotFound
	return hasCode && strings.HasPrefix(output, "Error: ") && strings.Contains(output, ": OCI ")
}
