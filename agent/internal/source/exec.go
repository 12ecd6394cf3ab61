package source

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"unicode/utf8"

	"example.com/sluice/agent/internal/command"
	"example.com/sluice/agent/internal/container"
	"example.com/sluice/copywork"
)

// CanExec returns nil if a command can run in the sandbox, and otherwise the reason why none can.
func (s *Sandbox) CanExec() error {
	switch c := s.container; {
	case c == nil:
		const format = "%s is a folder, of a source of type %q, and nothing runs on the agent's own machine"
		return copywork.Errorf(copywork.Unsupported, format, s.Name, s.Source).
			WithRemedy("Commands run only in the containers of a docker or cri source.")
	case !c.config.Exec:
		return copywork.Errorf(copywork.Unsupported, "commands are turned off for the source of %s", s.Name).
			WithRemedy("Set exec = true for that source in the agent's config.")
	case c.pinned.Process == nil:
		return copywork.Errorf(copywork.NotRunning, "the container %s is not running", s.Name).WithRemedy("Start it.")
	case c.Info.Paused:
		return copywork.Errorf(copywork.NotRunning, "the container %s is paused", s.Name).WithRemedy("Unpause it.")
	}
	return nil
}

// CheckUser returns nil if a command may run as user, which is empty for the container's own.
func (s *Sandbox) CheckUser(user string) error {
	if user == "" {
		return nil
	}
	if !s.container.config.ExecAnyUser {
		return copywork.Errorf(copywork.Unsupported, "the source of %s runs commands only as the container's user", s.Name).
			WithRemedy("Leave the user out, or set exec_any_user = true for that source in the agent's config.")
	}
	_, err := s.container.pinned.LookUpUser(user)
	if errors.Is(err, copywork.InvalidRequest) {
		return copywork.AsError(err).WithRemedy("Name a user and group that the container has, or give them as numbers.")
	}
	return err
}

// CreateCommand has the engine prepare a command. Nothing runs yet. The sandbox must pass CanExec, and must stay open
// until the command has run. See [command.Target] for skipsGrace.
func (s *Sandbox) CreateCommand(
	ctx context.Context, workdir copywork.Path, cmd copywork.Command, skipsGrace func() bool,
) (*command.Command, error) {
	if err := checkUTF8(workdir, cmd); err != nil {
		return nil, err
	}
	if cmd.User != "" && s.container.Info.NeedsUserIDs {
		user, err := s.container.pinned.LookUpUser(cmd.User)
		if err != nil {
			return nil, err
		}
		cmd.User = fmt.Sprintf("%d:%d", user.UID, user.GID)
	}
	return command.Create(ctx, s.commandTarget(skipsGrace), workdir, cmd)
}

// AdoptCommand finds a command that an earlier run of the agent has started.
func (s *Sandbox) AdoptCommand(
	cmd copywork.Command, record command.Record, skipsGrace func() bool,
) (*command.Command, error) {
	if s.container == nil || s.container.pinned.Process == nil {
		return nil, copywork.Errorf(copywork.NotRunning, "the container %s has stopped", s.Name)
	}
	return command.Adopt(s.commandTarget(skipsGrace), cmd, record), nil
}

func (s *Sandbox) commandTarget(skipsGrace func() bool) command.Target {
	return command.Target{
		Info:   s.container.Info,
		Engine: s.container.Engine,
		Init:   s.container.pinned.Process,
		GVisor: s.container.pinned.GVisor,
		CallWithTimeout: func(ctx context.Context, call func(context.Context) (int, error)) (int, error) {
			return callWithTimeout(ctx, s.limiter, s.callKey, call, nil)
		},
		ExplainRefusal: s.errNotStarted,
		SkipsGrace:     skipsGrace,
	}
}

func checkUTF8(workdir copywork.Path, cmd copywork.Command) error {
	for _, text := range slices.Concat(cmd.Args, cmd.Env, []string{workdir.String()}) {
		if !utf8.ValidString(text) {
			return copywork.Errorf(copywork.InvalidRequest, "an argument, a variable or the working directory is not UTF-8").
				WithRemedy("A container engine would change it. Pass such bytes in a file.")
		}
	}
	return nil
}

// errNotStarted explains why a command did not start. After a refusal it inspects the container again, because the
// engines' refusals differ, and do not reliably tell a stopped container from a removed one.
func (s *Sandbox) errNotStarted(ctx context.Context, err error) error {
	if container.IsRefusal(err) {
		now, inspectErr := s.container.currentState(ctx)
		if errors.Is(inspectErr, errAbsent) {
			return errGone(s.Name)
		}
		changed := inspectErr == nil && (now.Paused || now.Pid != s.container.Info.Pid)
		if changed || container.RefusedWith(err, http.StatusConflict) {
			const format = "the container %s was stopped, paused or restarted as the command was to start: %v"
			return copywork.Errorf(copywork.NotRunning, format, s.Name, err).
				WithRemedy("Run it again once the container runs.")
		}
	}
	return copywork.AsError(err).Within("cannot start the command")
}
