// Package runner runs one work in its sandbox. It opens the sandbox and calls the operation's handler, which enters the
// fence when it needs to, and reaches files only through guestfs. The runner journals each step that a crash must not
// undo or repeat.
//
// Start reading at [Runner.Run] for durable work, at [Runner.Serve] for live calls, and at the table in handlers.go.
package runner

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"example.com/sluice/agent/internal/cache"
	"example.com/sluice/agent/internal/process"
	"example.com/sluice/agent/internal/progress"
	"example.com/sluice/agent/internal/source"
	"example.com/sluice/agent/internal/watch"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/tree"
)

// ErrStopped is the cause of a context's end when the agent is stopping.
// A work that has not committed to a plan is then left for the next start.
var ErrStopped = errors.New("the agent is stopping")

// Runner holds what all works of one agent share. Call [Runner.Configure] before the first work.
type Runner struct {
	// Opener reads the environments and inputs of commands.
	Opener    secret.Opener
	Processes *process.Table
	// Cache may be nil.
	Cache *cache.Cache

	settings                    atomic.Pointer[Settings]
	fence                       copywork.Fence
	stuck                       stuckRuns
	readReplays, commandReplays replayQuota
	watches                     watch.Quota
}

// Task is one run of one work.
type Task struct {
	Work copywork.Work
	// Run counts the work's runs from 1.
	Run     uint32
	Input   blob.Source
	Output  blob.Sink
	Journal Journal
	// Bundle is set if the input is a bundle that may be cached.
	Bundle link.Bundle
	// Agent is the agent's own context. It ends with ErrStopped, even if the work's context has ended earlier.
	Agent context.Context
	// Turn is nil for Resume, which has its sandbox to itself, and for a live call, which has no slot.
	Turn Turn
	// Backoff is shared by all the runs of the work. Unattended says that no caller is waiting for the work.
	Backoff    *Backoff
	Unattended bool
	// FastPath says that the work's caller is waiting for its end, and has been promised nothing before that.
	FastPath bool
	// StageInFence is set once an earlier run has asked for it.
	StageInFence bool
	// Resolution is set once an earlier run has followed the request's links.
	Resolution *Resolution
	// Progress is told what the run waits for. It may be nil.
	Progress *progress.Tracker
}

// Again says that a run has recorded nothing, and that its work is to be run again.
type Again struct {
	Cause error
	// After is how long to wait first.
	After time.Duration
	// StageInFence asks that the next run have the whole upload at hand, and stage it inside the fence.
	StageInFence bool
}

// again returns nil if a run that ended with err is the work's last.
func (t Task) again(err error) *Again {
	switch {
	case errors.Is(err, ErrStopped):
		return &Again{Cause: err}
	case errors.Is(err, errRestage):
		return &Again{Cause: err, StageInFence: true}
	case errors.Is(err, errNotItsTurn):
		return &Again{Cause: err, After: t.Backoff.longer()}
	}
	if delay, again := t.Backoff.Next(err, t.Unattended); again {
		return &Again{Cause: err, After: delay}
	}
	return nil
}

// run is a task in its sandbox. Once the task has a resolution, the request in its Work has the resolved paths.
type run struct {
	Task
	*Runner
	*Settings
	// typedPath and typedTo are the request's paths as the caller gave them.
	typedPath, typedTo copywork.Path

	ownerRule *ownerRule
	handler   handler
	sandbox   *source.Sandbox
	volume    tree.Volume
	result    Result
	// committed says that a plan is journaled, and recorded that the result is, or need not be.
	committed, recorded bool
	// untidy says that the sandbox may hold staging names of this work.
	untidy bool
}

func (r *Runner) start(task Task) *run {
	req := task.Work.Request
	task.Work.Request = task.Resolution.Apply(req)
	started := &run{
		Task:      task,
		Runner:    r,
		Settings:  r.Settings(),
		typedPath: req.Path,
		typedTo:   req.To,
		handler:   handlers[req.Kind],
	}
	started.result = started.newResult()
	return started
}

func (r *run) newResult() Result {
	w := r.Work
	receipt := copywork.Receipt{ID: w.ID, Kind: w.Request.Kind, Sandbox: w.Sandbox, Path: r.typedPath.String()}
	if r.Resolution != nil {
		receipt.Resolved = new(r.Resolution.Path)
	}
	return Result{Receipt: receipt}
}

// Run runs a work that has no commitment yet. It either records the result, or returns an Again.
func (r *Runner) Run(ctx context.Context, task Task) (Result, *Again) {
	untidy := task.Run > 1 && task.Work.Request.Kind.Uploads() && !task.isUnresolved()
	err := r.stuck.checkLimit(task.Work)
	if handlers[task.Work.Request.Kind].run == nil {
		err = errNoHandler(task.Work.Request.Kind)
	}
	if err == nil && (ctx.Err() == nil || untidy) {
		run := r.start(task)
		run.untidy = untidy
		var runErr error
		dispatch := func() error { return run.dispatch(ctx) }
		finished := run.doOrAbandon(ctx, func() { runErr = run.inSandbox(dispatch) })
		switch {
		case !finished && task.Agent.Err() != nil:
			return Result{}, &Again{Cause: ErrStopped}
		case !finished:
			untidy = false // another try would only hang as well
		case run.committed && !run.recorded:
			return Result{}, &Again{Cause: ErrStopped}
		case runErr == nil || run.recorded:
			if !run.recorded {
				run.record(nil)
			}
			run.result.Untidy = run.untidy
			return run.result, nil
		default:
			err = runErr
			untidy = run.untidy
			task.Resolution = run.Resolution
		}
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if again := task.again(err); again != nil {
		return Result{}, again
	}
	failed := r.start(task) // nothing was published, so nothing is counted
	failed.record(err)
	failed.result.Untidy = untidy
	return failed.result, nil
}

// inSandbox opens the sandbox and calls do. It opens the sandbox even for a canceled work, which must be cleaned up.
func (r *run) inSandbox(do func() error) (err error) {
	if err := r.checkWithin(); err != nil {
		return err
	}
	if r.sandbox, err = r.openSandbox(r.reach()); err != nil {
		if r.Work.Request.CheckWithin() != nil {
			return r.conceal(err) // Whether a container can be opened depends on the mounts at the path.
		}
		return err
	}
	defer func() { r.sandbox.Close() }() // resolve may open it anew
	if r.isUnresolved() {
		if err := r.resolve(); err != nil {
			return err
		}
	}
	if err := r.makeVolume(); err != nil {
		return err
	}
	return do()
}

func (r *run) openSandbox(paths []copywork.Path) (*source.Sandbox, error) {
	if r.handler.opensWholeSandbox {
		paths = nil
	}
	r.Progress.BeginWait(progress.Engine)
	defer r.Progress.EndWait(progress.Engine)
	return r.Sources.Open(r.Agent, r.Work.Sandbox, r.Work.Incarnation, paths...)
}

// makeVolume sets r.volume, through which a handler reaches the open sandbox.
func (r *run) makeVolume() error {
	req := r.Work.Request
	access := mountAccess{
		reach:         r.reach(),
		oneFilesystem: req.Kind.Writes() || r.handler.previewsChange.holds(req),
		addsEntries:   r.handler.addsEntries,
	}
	r.ownerRule = newOwnerRule(r.handler, req, r.Resolution)
	root, err := r.ownerRule.restrict(r.limit(rootFor(r.sandbox, access)))
	if err != nil {
		return copywork.AsError(err).Within("cannot look at " + r.sandbox.Name + ":/")
	}
	owner := r.sandbox.OwnerAt(access.reach[0])
	r.volume = tree.Volume{Root: root, Prefix: r.sandbox.Name + ":", Owner: &owner, Limits: r.Limits}
	if req.Kind.Writes() && len(r.sandbox.Mounts) > 0 {
		r.volume.AllMounts = r.limit(allMounts(r.sandbox))
	}
	if asked := config.Size(req.MaxBytes); asked > 0 {
		r.volume.Limits.Bytes = min(r.Limits.Bytes, asked)
	}
	return nil
}

// stillThere fails if what the work has pinned has stopped being its sandbox.
func (r *run) stillThere() error {
	r.Progress.BeginWait(progress.Engine)
	defer r.Progress.EndWait(progress.Engine)
	return r.sandbox.Verify(r.Agent)
}

// gone returns an error only if the sandbox is known to have been removed, replaced or stopped.
func (r *run) gone() error {
	if err := r.stillThere(); isGone(err) {
		return err
	}
	return nil
}

func isGone(err error) bool {
	return errors.Is(err, copywork.SandboxNotFound) || errors.Is(err, copywork.NotRunning)
}

// checkAllowed refuses a work that the sandbox's owner or mounts rule out, before any bytes are received.
func (r *run) checkAllowed() error {
	if r.usesSandboxOwner() && r.sandbox.NoOwner != nil {
		return r.sandbox.NoOwner
	}
	return r.checkMounts()
}

func (r *run) dispatch(ctx context.Context) error {
	if r.untidy {
		if err := r.sweep(); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	err := r.checkAllowed()
	if err == nil {
		err = r.handler.run(r, ctx)
	}
	if err == nil || r.committed || r.recorded {
		return err
	}
	if r.untidy {
		// What made the run fail may also have kept it from removing what it had staged.
		_ = r.sweep() // if this fails too, the run stays untidy
	}
	// If the sandbox is being removed, a copy can fail in many ways. The removal is the cause to report.
	return cmp.Or(r.gone(), err)
}

// resetResult discards what earlier attempts have counted.
func (r *run) resetResult() {
	r.result = r.newResult()
	if r.usesSandboxOwner() && r.sandbox != nil {
		r.result.Receipt.Warning = r.sandbox.OwnerWarning
	}
}

func (r *run) usesSandboxOwner() bool {
	return r.handler.needsOwner && r.Work.Request.Placement.Owner == nil
}

// job resets the result, and returns the handle through which package tree fills in the receipt.
func (r *run) job() tree.Job {
	r.resetResult()
	return tree.Job{ID: r.Work.ID, Receipt: &r.result.Receipt, Unpromised: r.FastPath}
}

func (r *run) record(err error) {
	r.result.Receipt.End(err)
	r.Journal.Record(r.result)
	r.recorded = true
}
