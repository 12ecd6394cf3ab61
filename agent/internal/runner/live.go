package runner

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"example.com/sluice/agent/internal/process"
	"example.com/sluice/agent/internal/progress"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/tree"
)

// LiveLimits bounds the calls of the live path. Package agent documents the settings.
type LiveLimits struct {
	MaxScanBytes       int64
	MaxWatches         int
	SearchTimeout      time.Duration
	MaxSearchMatches   int
	MaxSearchLineBytes int
	MaxSearchBytes     int64
}

// LiveTask is one call on the live path. Its work is bound to an incarnation.
type LiveTask struct {
	live.Call
	Output LiveOutput
	// BecomeStream is called before a step that may take long, or wait for a slow caller. It fails if there are too
	// many such calls.
	BecomeStream func() error
	// Progress is told what the call waits for. It may be nil.
	Progress *progress.Tracker
}

// LiveOutput is a live call's output.
type LiveOutput interface {
	process.Call
	// Rewind drops the output so far. It reports false if some has been sent already.
	Rewind() bool
}

// A liveFunc serves a live call in the open sandbox. It enters the fence itself, and never stays there while it waits
// for a caller.
type liveFunc func(context.Context, *run, LiveTask) error

// Serve answers a live call, and returns its receipt. It writes nothing but the call's output.
func (r *Runner) Serve(ctx context.Context, task LiveTask) copywork.Receipt {
	var policy Backoff
	for {
		run := r.start(Task{Work: task.Work, Agent: ctx, Progress: task.Progress})
		err := run.serve(ctx, task)
		delay, again := policy.Next(err, false)
		if !again || !task.Output.Rewind() || backoff.Sleep(ctx, delay) != nil {
			run.result.Receipt.End(err)
			return run.result.Receipt
		}
	}
}

func (r *run) serve(ctx context.Context, task LiveTask) error {
	if r.handler.live == nil {
		return errNoHandler(task.Work.Request.Kind)
	}
	if r.handler.opensNoSandbox {
		if err := r.checkWithin(); err != nil {
			return err
		}
		return r.handler.live(ctx, r, task)
	}
	return r.inSandbox(func() error {
		if resolved := r.result.Receipt.Resolved; resolved != nil {
			task.Output = resolvedOutput{task.Output, resolved}
		}
		err := r.handler.live(ctx, r, task)
		if err == nil || ctx.Err() != nil {
			return err
		}
		// If the sandbox is being removed, a read can fail in many ways. The removal is the cause to report.
		return cmp.Or(r.gone(), err)
	})
}

// resolvedOutput says in its head where the request's links have led.
type resolvedOutput struct {
	LiveOutput
	resolved *copywork.Path
}

func (o resolvedOutput) Begin(head live.Head) {
	head.Resolved = o.resolved
	o.LiveOutput.Begin(head)
}

// inFence returns the live function of a read whose output the hub takes at once, whatever its caller does.
func inFence(produce producer) liveFunc {
	return func(ctx context.Context, r *run, task LiveTask) error {
		if task.MaxEntries > 0 {
			r.volume.Limits.Entries = min(r.volume.Limits.Entries, task.MaxEntries)
		}
		end, err := r.beginRead(ctx)
		if err != nil {
			return err
		}
		defer end()
		if err := r.readWhole(ctx, func() error { return produce(ctx, r, describedOutput{task.Output}) }); err != nil {
			return err
		}
		return r.stillThere()
	}
}

// describedOutput lets a producer write to a live call.
type describedOutput struct{ live.Output }

func (o describedOutput) Describe(shape copywork.Shape) { o.Begin(live.Head{Shape: shape}) }

// opened is what a read holds open after it has left the fence.
type opened interface {
	// IsBrief reports whether Send is sure to end quickly, however slow the caller is.
	IsBrief() bool
	Send(context.Context, tree.Job, live.Output) error
	Close()
}

// An opener opens what a read is about to send. It runs inside the fence.
type opener func(context.Context, *run) (opened, error)

// afterOpening returns the live function of a read that holds the fence only while it opens its path.
func afterOpening(open opener) liveFunc {
	return func(ctx context.Context, r *run, task LiveTask) error {
		end, err := r.beginRead(ctx)
		if err != nil {
			return err
		}
		source, err := open(ctx, r)
		end()
		if err != nil {
			return err
		}
		defer source.Close()
		if source.IsBrief() {
			return source.Send(ctx, r.job(), task.Output)
		}
		if err := task.BecomeStream(); err != nil {
			return err
		}
		return r.whileThere(ctx, func(ctx context.Context) error { return source.Send(ctx, r.job(), task.Output) })
	}
}

// verifyEvery is how often a stream checks that its sandbox still exists.
const verifyEvery = 2 * time.Second

// whileThere calls send with a context that ends if the sandbox is removed, replaced, stopped or restarted. Without
// that, a follow or a watch would wait for ever in a tree that no guest can reach any more.
func (r *run) whileThere(ctx context.Context, send func(context.Context) error) error {
	sending, stop := context.WithCancelCause(ctx)
	var verifier sync.WaitGroup
	verifier.Go(func() {
		for backoff.Sleep(sending, verifyEvery) == nil {
			err := r.sandbox.Verify(r.Agent) // The stream goes on meanwhile, so it is not waiting for the engine.
			if isGone(err) || errors.Is(err, copywork.SourceChanged) {
				stop(err)
			}
		}
	})
	err := send(sending)
	stop(nil)
	verifier.Wait()
	if err != nil {
		return err
	}
	return r.gone()
}
