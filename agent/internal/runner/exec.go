package runner

import (
	"context"
	"errors"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/tree/pack"
)

// exec runs a command. It does not enter the fence, because a command is like any other process of the guest, and
// copies may run at the same time.
func (r *run) exec(ctx context.Context) error {
	cmd, err := r.checkCommand(ctx)
	if err != nil {
		return err
	}
	crash.At("exec.checked")
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// Once this commit is journaled, a restarted agent will not run the command again.
	if err := r.Journal.Commit(Commitment{Receipt: r.result.Receipt}); err != nil {
		return err
	}
	crash.At("exec.journaled")
	err = r.runCommand(ctx, cmd)
	crash.At("exec.ended")
	r.record(err)
	return nil
}

// checkCommand returns the command with its environment, if it can be started.
func (r *run) checkCommand(ctx context.Context) (cmd copywork.Command, err error) {
	if err := r.sandbox.CanExec(); err != nil {
		return cmd, err
	}
	workdir, err := pack.Open(
		ctx,
		copywork.Selection{Directory: true},
		pack.Item{Volume: r.volume, Path: r.Work.Request.Path},
	)
	if err != nil {
		return cmd, err
	}
	workdir.Close()
	cmd = *r.Work.Request.Command
	if cmd.SealedEnv == nil {
		return cmd, nil
	}
	if cmd.Env, err = r.Opener.Open(r.Work.ID, cmd.SealedEnv); err != nil {
		return cmd, copywork.Errorf(copywork.InvalidRequest, "the agent cannot read the command's environment: %v", err).
			WithRemedy("The command did not run. Submit it again.")
	}
	return cmd, copywork.Request{Kind: r.Work.Request.Kind, Command: &cmd}.Check()
}

// outputGrace is how long a command's output may still be sent after its work was ended.
const outputGrace = 3 * time.Second

// runCommand runs a command, and seals its output however it ends. The output may be the only record of what it did.
func (r *run) runCommand(ctx context.Context, cmd copywork.Command) error {
	sending, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stop(nil)
	defer context.AfterFunc(ctx, func() { time.AfterFunc(outputGrace, func() { stop(context.Cause(ctx)) }) })()

	var exit copywork.Exit
	var execErr error
	sender := blob.Sender{
		Sink:   r.Output,
		Policy: r.Policy,
		Writer: "agent",
		Run:    r.Task.Run,
		Window: replayChunks,
		Once:   true,
		Live:   true,
	}
	output, sendErr := sender.Send(sending, func(w *blob.Writer) error {
		w.Describe(copywork.Shape{Format: copywork.FormatStreams})
		stdout := &blob.Framer{To: w, Stream: blob.Stdout, Limit: r.MaxOutput}
		stderr := &blob.Framer{To: w, Stream: blob.Stderr, Limit: r.MaxOutput}
		exit, execErr = r.sandbox.Exec(ctx, r.Work.Request.Path, cmd, stdout, stderr)
		exit.StdoutCut = stdout.Cut
		exit.StderrCut = stderr.Cut
		r.result.Receipt.Bytes = stdout.Size + stderr.Size
		crash.At("exec.exited")
		return nil
	})
	if sendErr == nil && (execErr == nil || output.Size > 0) {
		r.result.Output, r.result.Receipt.SHA256 = output, output.SHA256
	}
	if execErr != nil {
		return execErr
	}
	const ran = "It may have changed the sandbox, and will not be run again."
	r.result.Receipt.Exit = &exit
	switch {
	case errors.Is(context.Cause(ctx), ErrStopped):
		return copywork.Errorf(copywork.Canceled, "the agent was stopped while the command ran, and the command has ended").
			WithRemedy(ran)
	case errors.Is(context.Cause(ctx), copywork.Expired):
		const message = "the work expired while its command ran (work_timeout), and the command has ended"
		return copywork.Errorf(copywork.Expired, message).WithRemedy(ran)
	case ctx.Err() != nil:
		const message = "the work was canceled while its command ran, and the command has ended"
		return copywork.Errorf(copywork.Canceled, message).WithRemedy(ran)
	case sendErr != nil:
		const message = "the command ran, and exited %d, but its output did not all reach the hub: %v"
		return copywork.Errorf(copywork.Partial, message, exit.Code, sendErr).WithRemedy(ran)
	}
	return nil
}

// resumeCommand ends a command that was journaled before the agent stopped.
func (r *run) resumeCommand(Commitment) (Result, *Again) {
	if !r.recorded {
		r.record(copywork.Errorf(copywork.OutcomeUnknown, "the agent stopped after it had decided to start the command").
			WithRemedy("The command will not be run again. It may have run, and may still be running: look in the sandbox."))
	}
	return r.result, nil
}
