package runner

import (
	"cmp"
	"context"
	"errors"
	"time"

	"example.com/sluice/agent/internal/command"
	"example.com/sluice/agent/internal/progress"
	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/streams"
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

// checkCommand returns the command with its environment and stdin, if it can be started.
func (r *run) checkCommand(ctx context.Context) (copywork.Command, error) {
	cmd := *r.Work.Request.Command
	if err := r.sandbox.CanExec(); err != nil {
		return cmd, err
	}
	if err := r.sandbox.CheckUser(cmd.User); err != nil {
		return cmd, err
	}
	if err := r.checkWorkdir(ctx); err != nil {
		return cmd, err
	}
	var envErr, stdinErr error
	if cmd.SealedEnv != nil {
		cmd.Env, envErr = r.Opener.Open(r.Work.ID, cmd.SealedEnv)
	}
	if cmd.SealedStdin != nil {
		cmd.Stdin, stdinErr = r.Opener.OpenStdin(r.Work.ID, cmd.SealedStdin)
	}
	if err := cmp.Or(envErr, stdinErr); err != nil {
		return cmd, copywork.Errorf(copywork.InvalidRequest, "the agent cannot read the command's environment or stdin: %v", err).
			WithRemedy("The command did not run. Submit it again.")
	}
	return cmd, copywork.Request{Kind: r.Work.Request.Kind, Command: &cmd}.Check()
}

// checkWorkdir checks that the working directory exists. The agent does not look into a mount that its config does
// not list, nor into gVisor's root filesystem, so a directory there is left for the engine to find. The kernel's mounts
// stay refused, because /proc has links to the runtime's own directories on the host.
func (r *run) checkWorkdir(ctx context.Context) error {
	path := r.Work.Request.Path
	if r.sandbox.Root == nil && r.sandbox.MountOf(path) == nil {
		return nil
	}
	workdir, err := pack.Open(ctx, copywork.Selection{Directory: true}, pack.Item{Volume: r.volume, Path: path})
	switch {
	case err == nil:
		workdir.Close()
	case errors.Is(err, copywork.MountBoundary) && !source.InKernelMount(path):
		return nil
	}
	return err
}

// runCommand runs a command, and seals its output however it ends. The output may be the only record of what it did.
func (r *run) runCommand(ctx context.Context, cmd copywork.Command) error {
	created, err := r.createCommand(ctx, cmd)
	if err != nil {
		return err
	}
	created.Progress = r.Progress
	listed := r.Processes.Add(r.Work, false)
	defer listed.Remove()
	listed.Connect(created)
	sending, stop := r.whileOutputMayBeSent(ctx)
	defer stop()
	window, release := r.commandReplays.window(maxFullCommandReplays)
	defer release()

	var exit copywork.Exit
	var runErr error
	sender := blob.Sender{
		Sink:   r.Output,
		Policy: r.Policy,
		Writer: "agent",
		Run:    r.Task.Run,
		Window: window,
		Once:   true,
		Live:   true,
	}
	output, sendErr := sender.Send(sending, func(w *blob.Writer) error {
		w.Describe(copywork.Shape{Format: copywork.FormatStreams})
		stdout := &streams.Framer{To: w, Stream: streams.Stdout, Limit: r.MaxOutput}
		stderr := &streams.Framer{To: w, Stream: streams.Stderr, Limit: r.MaxOutput}
		exit, runErr = created.Run(ctx, stdout, stderr)
		exit.StdoutCut = stdout.Cut
		exit.StderrCut = stderr.Cut
		r.result.Receipt.Bytes = stdout.Size + stderr.Size
		crash.At("exec.exited")
		return nil
	})
	if runErr == nil {
		r.result.Receipt.Exit = &exit
		runErr = whyEnded(ctx)
	}
	return r.keepOutput(output, sendErr, runErr)
}

// createCommand has the engine prepare the work's command.
func (r *run) createCommand(ctx context.Context, cmd copywork.Command) (*command.Command, error) {
	r.Progress.BeginWait(progress.Engine)
	defer r.Progress.EndWait(progress.Engine)
	return r.sandbox.CreateCommand(ctx, r.Work.Request.Path, cmd, r.skipsGrace)
}

// skipsGrace reports whether a command that is being ended has no time for its grace.
func (r *run) skipsGrace() bool { return r.Agent.Err() != nil || r.Turn.SkipsGrace() }

// outputGrace is how long a command's output may still be sent after the command was ended.
const outputGrace = 3 * time.Second

// whileOutputMayBeSent returns a context that outlasts a canceled command, with its grace, by outputGrace.
func (r *run) whileOutputMayBeSent(ctx context.Context) (_ context.Context, stop func()) {
	sending, stopAfterCancel := backoff.Outlive(ctx, r.Work.Request.Command.Grace+outputGrace)
	afterStop, stopAfterStop := backoff.Outlive(r.Agent, outputGrace)
	sending, cancel := context.WithCancelCause(sending)
	context.AfterFunc(afterStop, func() { cancel(context.Cause(afterStop)) })
	return sending, func() {
		stopAfterCancel()
		stopAfterStop()
	}
}

const commandRan = "It may have changed the sandbox, and will not be run again."

// whyEnded returns the failure of a command that the agent has ended because ctx did, or nil.
func whyEnded(ctx context.Context) error {
	code, message := copywork.Canceled, "the work was canceled while its command ran"
	switch cause := context.Cause(ctx); {
	case cause == nil:
		return nil
	case errors.Is(cause, ErrStopped):
		message = "the agent was stopped while the command ran"
	case errors.Is(cause, errRestarted):
		message = "the agent was restarted while the command ran"
	case errors.Is(cause, copywork.Expired):
		code, message = copywork.Expired, "the work expired while its command ran (work_timeout)"
	}
	return copywork.Errorf(code, "%s, and the command has ended", message).WithRemedy(commandRan)
}

// keepOutput adds a command's output to the result, and returns the work's failure. runErr is the command's own.
func (r *run) keepOutput(output *blob.Sealed, sendErr, runErr error) error {
	exit := r.result.Receipt.Exit
	if sendErr == nil && (exit != nil || output.Size > 0) {
		r.result.Output = output
		r.result.Receipt.SHA256 = output.SHA256
	}
	if runErr == nil && sendErr != nil {
		const message = "the command ran, and exited %d, but its output did not all reach the hub: %v"
		return copywork.Errorf(copywork.Partial, message, exit.Code, sendErr).WithRemedy(commandRan)
	}
	return runErr
}

// resumeCommand ends a command that was journaled before the agent stopped.
func (r *run) resumeCommand(Commitment) (Result, *Again) {
	if !r.recorded {
		r.record(copywork.Errorf(copywork.OutcomeUnknown, "the agent stopped after it had decided to start the command").
			WithRemedy("The command will not be run again. It may have run, and may still be running: look in the sandbox."))
	}
	return r.result, nil
}
