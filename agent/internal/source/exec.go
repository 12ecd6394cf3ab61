package source

import (
	"context"
	"errors"
	"io"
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
			WithRemedy("Commands run only in the containers of a docker source.")
	case !c.allowExec:
		return copywork.Errorf(copywork.Unsupported, "commands are turned off for the source of %s", s.Name).
			WithRemedy("Set exec = true for that source in the agent's config.")
	case c.pinned.Process == nil:
		return copywork.Errorf(copywork.NotRunning, "the container %s is not running", s.Name).WithRemedy("Start it.")
	case c.Info.Paused:
		return copywork.Errorf(copywork.NotRunning, "the container %s is paused", s.Name).WithRemedy("Unpause it.")
	}
	return nil
}

// Exec runs a command through the engine, as the container's user, and writes nothing after it has returned. When
// cmd.Timeout passes, ctx ends or a writer fails, Exec kills the command and its children, and the Exit says so. If
// the command may still be running, or its end is not known, the error is [copywork.OutcomeUnknown].
func (s *Sandbox) Exec(
	ctx context.Context, workdir copywork.Path, cmd copywork.Command, stdout, stderr io.Writer,
) (copywork.Exit, error) {
	if err := s.CanExec(); err != nil {
		return copywork.Exit{}, err
	}
	if err := checkUTF8(workdir, cmd); err != nil {
		return copywork.Exit{}, err
	}
	target := command.Target{
		Info:   s.container.Info,
		Engine: s.container.Engine,
		Init:   s.container.pinned.Process,
		CallWithTimeout: func(ctx context.Context, call func(context.Context) (int, error)) (int, error) {
			return callWithTimeout(ctx, s.limiter, s.callKey, call, nil)
		},
	}
	created, err := command.Create(ctx, target, workdir, cmd)
	if err != nil {
		return copywork.Exit{}, s.errNotStarted(ctx, err)
	}
	exit, err := created.Run(ctx, stdout, stderr)
	if container.IsRefusal(err) {
		return exit, s.errNotStarted(ctx, err)
	}
	return exit, err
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
