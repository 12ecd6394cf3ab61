package source

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"unicode/utf8"

	"example.com/sluice/agent/internal/engine"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/crash"
)

// CanExec says why no command can run in the sandbox, if so.
func (s *Sandbox) CanExec() error {
	switch c := s.container; {
	case c == nil:
		return copywork.Errorf(copywork.Unsupported, "%s is a folder, of a source of type %q, and nothing runs on the agent's own machine", s.Name, s.Source).
			WithRemedy("Commands run only in the containers of a docker source.")
	case !c.docker.Exec:
		return copywork.Errorf(copywork.Unsupported, "commands are turned off for the source of %s", s.Name).WithRemedy("Set exec = true for that source in the agent's config.")
	case c.process == nil:
		return copywork.Errorf(copywork.NotRunning, "the container %s is not running", s.Name).WithRemedy("Start it.")
	case c.info.State.Paused:
		return copywork.Errorf(copywork.NotRunning, "the container %s is paused", s.Name).WithRemedy("Unpause it.")
	}
	return nil
}

var errTimedOut = errors.New("the command timed out")

// Exec runs a command through the engine, as the container's user, and writes
// nothing after it has returned. When cmd.Timeout passes, ctx ends or a writer
// fails, it kills the command and its children, and the Exit says so. If the command
// may still run, or its end is not known, the error is [copywork.OutcomeUnknown].
func (s *Sandbox) Exec(ctx context.Context, workdir copywork.Path, cmd copywork.Command, stdout, stderr io.Writer) (copywork.Exit, error) {
	if err := s.CanExec(); err != nil {
		return copywork.Exit{}, err
	}
	if slices.ContainsFunc(slices.Concat(cmd.Args, cmd.Env, []string{workdir.String()}), func(s string) bool { return !utf8.ValidString(s) }) {
		return copywork.Exit{}, copywork.Errorf(copywork.InvalidRequest, "an argument, a variable or the working directory is not UTF-8").
			WithRemedy("A container engine would change it. Pass such bytes in a file.")
	}
	r := &command{family: s.container.newFamily("SLUICE_EXEC=" + rand.Text()), oomKills: s.container.process.oomKills()}
	var err error
	if r.exec, err = s.container.docker.engine.CreateExec(ctx, s.Incarnation, workdir.String(), cmd.Args, append(slices.Clone(cmd.Env), r.family.marker)); err != nil {
		return copywork.Exit{}, s.errNotStarted(ctx, err)
	}
	crash.At("exec.created")
	if ctx.Err() != nil {
		return copywork.Exit{}, copywork.Errorf(copywork.Canceled, "the command was not started: %v", context.Cause(ctx))
	}
	exit, err := r.run(ctx, cmd.Timeout, stdout, stderr)
	if errors.Is(err, errTimedOut) {
		exit.Cause, exit.Message = copywork.CauseTimeout, fmt.Sprintf("the command ran past its timeout of %s; %s", cmd.Timeout, exit.Message)
	}
	switch {
	case errors.As(err, new(engine.Refusal)):
		return exit, s.errNotStarted(ctx, err)
	case errors.Is(err, copywork.OutcomeUnknown):
		return exit, err
	}
	return exit, nil
}

// errNotStarted looks at the container, since the engines' refusals tell a stop from a
// removal neither reliably nor alike.
func (s *Sandbox) errNotStarted(ctx context.Context, err error) error {
	if errors.As(err, new(engine.Refusal)) {
		switch now, inspectErr := s.container.docker.inspect(ctx, s.Incarnation); {
		case errors.Is(inspectErr, errAbsent):
			return errGone(s.Name)
		case inspectErr == nil && (now.State.Paused || now.State.Pid != s.container.process.pid), engine.Refused(err, http.StatusConflict):
			return copywork.Errorf(copywork.NotRunning, "the container %s was stopped, paused or restarted as the command was to start: %v", s.Name, err).
				WithRemedy("Run it again once the container runs.")
		}
	}
	return copywork.AsError(err).Within("cannot start the command")
}
