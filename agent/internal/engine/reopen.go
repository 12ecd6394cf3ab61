package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"example.com/sluice/agent/internal/container"
)

// reopenedExec is a command whose stream was lost with an earlier run of the agent. If the engine then fails to deliver
// some output, it makes up an exit code. State leaves out any code that the engine may have made up.
type reopenedExec struct {
	exec
	containerID string
	created     time.Time
}

const exitPodmanGaveUp = 255

func (e *reopenedExec) State(ctx context.Context) (container.ExecState, error) {
	var reply struct {
		container.ExecState
		CanRemove bool
	}
	err := e.client.call(ctx, http.MethodGet, e.route("json"), nil, &reply)
	state := reply.ExecState
	switch {
	case err != nil || state.Running || state.ExitCode == nil:
	case e.podman && !reply.CanRemove:
		state.ExitCode = nil // Podman gives 0 for a command that was never started.
	case e.podman && *state.ExitCode == exitPodmanGaveUp:
		state.ExitCode = nil
	case !e.podman && state.Pid != 0 && *state.ExitCode == exitCannotRun:
		state.ExitCode, err = e.exitCodeInEvents(ctx)
	}
	return state, err
}

// exitCodeInEvents looks for the command's end among Docker's recent events. It returns nil if it is not there, or
// has the code that Docker gives to a command that it has forgotten.
func (e *reopenedExec) exitCodeInEvents(ctx context.Context) (*int, error) {
	filters, _ := json.Marshal(map[string][]string{"container": {e.containerID}, "event": {"exec_die"}}) // cannot fail
	query := url.Values{
		"since":   {unixSeconds(e.created)},
		"until":   {unixSeconds(time.Now())},
		"filters": {string(filters)},
	}
	var lines string
	if err := e.client.call(ctx, http.MethodGet, "/events?"+query.Encode(), nil, &lines); err != nil {
		return nil, err
	}
	for events := json.NewDecoder(strings.NewReader(lines)); ; {
		var event struct {
			Actor struct {
				Attributes struct {
					ExecID   string
					ExitCode *int `json:",string"`
				}
			}
		}
		if err := events.Decode(&event); errors.Is(err, io.EOF) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		if found := event.Actor.Attributes; found.ExecID == e.id && found.ExitCode != nil && *found.ExitCode != exitNotFound {
			return found.ExitCode, nil
		}
	}
}

// unixSeconds writes a time as Docker's API takes it.
func unixSeconds(t time.Time) string { return fmt.Sprintf("%d.%09d", t.Unix(), t.Nanosecond()) }
