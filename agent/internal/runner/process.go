package runner

import (
	"context"
	"errors"

	"example.com/sluice/agent/internal/command"
	"example.com/sluice/agent/internal/process"
	"example.com/sluice/agent/internal/progress"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/streams"
)

// A process is a command whose output goes into a buffer, from which callers read it on the live path. When it has
// ended, what the buffer still has becomes the work's output. A process in the background outlives the agent, whose
// next run adopts it; see adopt.go.

// ProcessPlan is what the journal keeps of a process.
type ProcessPlan struct {
	Command    command.Record `json:"command"`
	Background bool           `json:"background,omitempty"`
	// Output is a snapshot of the buffer, from when the agent last stopped.
	Output []byte `json:"output,omitempty"`
	// End is set if the process had ended by then, but its output had not reached the hub.
	End *processEnd `json:"end,omitempty"`
}

// processEnd is how a process ended. At least one field is set.
type processEnd struct {
	Exit  *copywork.Exit  `json:"exit,omitempty"`
	Error *copywork.Error `json:"error,omitempty"`
}

// supervision is the run of one process.
type supervision struct {
	*run
	plan   ProcessPlan
	listed *process.Process
}

func (r *run) startProcess(ctx context.Context) error {
	cmd, err := r.checkCommand(ctx)
	if err != nil {
		return err
	}
	created, err := r.createCommand(ctx, cmd)
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	s := &supervision{run: r, plan: ProcessPlan{Command: created.Record}}
	select {
	case <-r.Turn.Background():
		s.plan.Background = true
	default:
	}
	// Once this commit is journaled, a restarted agent will not start the command again.
	if err := r.Journal.Commit(s.commitment()); err != nil {
		return err
	}
	r.committed = true
	crash.At("exec.journaled")
	s.listed = r.Processes.Add(r.Work, cmd.Interactive)
	defer s.listed.Remove()
	s.supervise(ctx, created)
	s.conclude(ctx)
	return nil
}

func (s *supervision) commitment() Commitment {
	return Commitment{Receipt: s.result.Receipt, Process: &s.plan}
}

// supervise runs the command, and sets the plan's End unless the command is left running.
func (s *supervision) supervise(ctx context.Context, cmd *command.Command) {
	output := s.listed.Output
	s.listed.Connect(cmd)
	running, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stop(nil)
	var exit copywork.Exit
	var err error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		exit, err = cmd.Run(running, output.Writer(streams.Stdout), output.Writer(streams.Stderr))
	}()
	if s.plan.Background {
		output.AllowDropping()
	}
	s.Progress.BeginWait(progress.Engine)
	process, started := cmd.AwaitStart(ctx)
	s.Progress.EndWait(progress.Engine)
	if started {
		wasUnknown := s.plan.Command.Process == command.ProcessID{}
		if wasUnknown {
			s.plan.Command.Process = process
		}
		if wasUnknown && s.plan.Background {
			s.Journal.Amend(s.commitment())
		}
		crash.At("exec.started")
		s.Turn.Started()
	}
	if interrupted := s.awaitEnd(ctx, ended); interrupted {
		output.AllowDropping()
		if s.plan.Background && errors.Is(context.Cause(ctx), ErrStopped) {
			stop(command.ErrLeftRunning)
		}
		stop(context.Cause(ctx))
		<-ended
	}
	switch {
	case errors.Is(err, command.ErrLeftRunning):
	case err != nil:
		s.plan.End = &processEnd{Error: copywork.AsError(err)}
	case exit.Cause == copywork.CauseNotStarted && s.plan.Background:
		s.plan.End = &processEnd{Exit: &exit, Error: errNotStarted(exit)}
	default:
		s.plan.End = &processEnd{Exit: &exit}
		if why := whyEnded(running); why != nil {
			s.plan.End.Error = copywork.AsError(why)
		}
	}
}

// awaitEnd waits for ended, and reports whether ctx ended first. Meanwhile the process may move to the background.
func (s *supervision) awaitEnd(ctx context.Context, ended <-chan struct{}) (interrupted bool) {
	for {
		var toBackground <-chan struct{}
		if !s.plan.Background {
			toBackground = s.Turn.Background()
		}
		select {
		case <-ended:
			return false
		case <-ctx.Done():
			return true
		case <-toBackground:
			s.plan.Background = true
			s.listed.Output.AllowDropping()
			s.Journal.Amend(s.commitment()) // If this fails, a crash of the agent ends the process.
		}
	}
}

// errNotStarted fails a background command that never ran, because its caller does not wait for an exit code.
func errNotStarted(exit copywork.Exit) *copywork.Error {
	return copywork.Errorf(copywork.InvalidRequest, "%s", exit.Message).
		WithRemedy("Check that the container has the program, and the working directory.")
}

// conclude sends the output of a process that has ended, and records its result. If the agent stops before that, a
// background process is left for the next start, with its output.
func (s *supervision) conclude(ctx context.Context) {
	kept := s.listed.Output.Snapshot()
	if end := s.plan.End; end != nil {
		crash.At("exec.exited")
		output, sendErr := s.sendOutput(ctx, kept)
		if !errors.Is(sendErr, ErrStopped) || !s.plan.Background {
			s.result.Receipt.Exit = end.Exit
			s.result.Receipt.Bytes = s.listed.Output.Size()
			s.record(s.keepOutput(output, sendErr, copywork.Receipt{Error: end.Error}.Err()))
			return
		}
	}
	s.plan.Output = kept
	s.Journal.Amend(s.commitment()) // If this fails, the next start reports the output as lost.
}

func (s *supervision) sendOutput(ctx context.Context, frames []byte) (*blob.Sealed, error) {
	sending, stop := s.whileOutputMayBeSent(ctx)
	defer stop()
	sender := blob.Sender{
		Sink:   s.Output,
		Policy: s.Policy,
		Writer: "agent",
		Run:    s.Task.Run,
		Window: shortReplayChunks,
		// The hub lists a background process for as long as its spool has the output.
		NeverInline: s.plan.Background,
	}
	return sender.Send(sending, func(w *blob.Writer) error {
		w.Describe(copywork.Shape{Format: copywork.FormatStreams})
		_, err := w.Write(frames)
		return err
	})
}

func serveAttachment(ctx context.Context, r *run, task LiveTask) error {
	return r.Processes.Attach(ctx, task.Target, task.Output)
}

func sendSignal(ctx context.Context, r *run, task LiveTask) error {
	task.Output.Begin(live.Head{Shape: copywork.Shape{Format: copywork.FormatStreams}})
	return r.Processes.Signal(ctx, task.Target)
}
