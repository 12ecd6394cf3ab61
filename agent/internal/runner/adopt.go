package runner

import (
	"context"
	"errors"
	"time"

	"example.com/sluice/agent/internal/command"
	"example.com/sluice/agent/internal/progress"
	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/transient"
)

// errRestarted ends a foreground process that a crash has left behind. Its caller's input and output are cut off.
var errRestarted = errors.New("the agent was restarted")

// Adopt takes over a process that an earlier run of the agent has started. Callers can attach to it as soon as Adopt
// has returned. The caller must then call finish, which returns as [Runner.Run] does.
func (r *Runner) Adopt(work copywork.Work, c Commitment) (finish func(context.Context, Task) (Result, *Again)) {
	plan := *c.Process
	listed := r.Processes.Add(work, false)
	listed.Output.Restore(plan.Output)
	if plan.End == nil {
		listed.Output.CutOff()
	}
	return func(ctx context.Context, task Task) (Result, *Again) {
		defer listed.Remove()
		s := &supervision{run: r.start(task), plan: plan, listed: listed}
		s.result.Receipt = c.Receipt
		if plan.End == nil {
			s.superviseAdopted(ctx)
		}
		s.conclude(ctx)
		if !s.recorded {
			return Result{}, &Again{Cause: ErrStopped}
		}
		return s.result, nil
	}
}

func (s *supervision) superviseAdopted(ctx context.Context) {
	err := s.reopenSandbox(ctx)
	var adopted *command.Command
	if err == nil {
		defer s.sandbox.Close()
		adopted, err = s.sandbox.AdoptCommand(*s.Work.Request.Command, s.plan.Command, s.skipsGrace)
	}
	switch {
	case err == nil && s.plan.Background:
		s.supervise(ctx, adopted)
	case err == nil:
		ended, end := context.WithCancelCause(ctx)
		end(errRestarted)
		s.supervise(ended, adopted)
	case s.Agent.Err() == nil:
		const message = "the agent was restarted while the command ran, and cannot find it again: %v"
		unknown := copywork.Errorf(copywork.OutcomeUnknown, message, err).WithRemedy("It will not be run again.")
		s.plan.End = &processEnd{Error: unknown}
	}
}

// reopenSandbox waits for an engine that is down, as it may be when the host has just started.
func (s *supervision) reopenSandbox(ctx context.Context) (err error) {
	delays := backoff.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second}
	defer s.Progress.EndWait(progress.Engine)
	for {
		s.sandbox, err = s.openSandbox(nil)
		if source.Unreachable(err) {
			s.Progress.BeginWait(progress.Engine)
		}
		mayPass := source.Unreachable(err) || transient.Is(err) || errors.Is(err, copywork.Busy) ||
			errors.Is(err, copywork.Timeout)
		if !mayPass || delays.Wait(ctx) != nil {
			return err
		}
	}
}
