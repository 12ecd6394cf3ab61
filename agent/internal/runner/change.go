package runner

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"example.com/sluice/agent/internal/cache"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/change"
	"example.com/sluice/internal/tree/dirsync"
)

// copyIn receives an upload and publishes it. It unpacks outside the fence, so that an unfinished upload delays no
// other work.
func (r *run) copyIn(ctx context.Context, unpack unpacker) error {
	targets, err := r.locate()
	if err != nil {
		return err
	}
	if r.StageInFence {
		return r.copyInFence(ctx, unpack, targets)
	}
	err = r.stageAndPublish(ctx, unpack, func(target copywork.Path) (func(), error) {
		r.Turn.EnteringFence(target)
		return r.beginWrite(ctx, target)
	})
	// Either other work replaced or removed a directory above the staging area, or the upload could not wait for the
	// fence with its files open. Neither can happen to an upload that is staged inside the fence.
	if !r.committed && (errors.Is(err, tree.ErrDisturbed) || errors.Is(err, errNotItsTurn)) {
		return errRestage
	}
	return err
}

func (r *run) copyInFence(ctx context.Context, unpack unpacker, targets []copywork.Path) error {
	end, err := r.beginWrite(ctx, targets...)
	if err != nil {
		return err
	}
	defer end()
	return r.stageAndPublish(ctx, unpack, func(target copywork.Path) (func(), error) {
		if !covers(targets, target) {
			return nil, errNotItsTurn // the destination has stopped being a directory
		}
		return func() {}, nil
	})
}

func (r *run) stageAndPublish(
	ctx context.Context,
	unpack unpacker,
	beginFence func(copywork.Path) (func(), error),
) error {
	var staged *change.Staged
	r.untidy = true
	input := cache.Request{
		Work:   r.Work.ID,
		Bundle: r.Bundle,
		Shape:  r.Work.Request.Shape,
		Hub:    blob.Receiver{Source: r.Input, Policy: r.Policy},
		Yield: func(fetcher string, wait func() error) error {
			r.Progress.BeginWaitForWork(fetcher)
			defer r.Progress.EndWaitForWork()
			return r.yield(ctx, wait)
		},
	}
	digest, err := r.Cache.Receive(ctx, input, func(shape copywork.Shape, in io.Reader) (err error) {
		staged, err = unpack(ctx, r, shape, in)
		return err
	})
	if err != nil {
		return err
	}
	defer func() {
		if r.committed {
			staged.Close()
		} else {
			staged.Discard()
		}
	}()
	r.result.Receipt.SHA256 = cmp.Or(r.result.Receipt.SHA256, digest)
	crash.At("agent.staged")
	end, err := beginFence(staged.Target())
	if err != nil {
		return err
	}
	defer end()
	plan, err := staged.Plan(ctx)
	if err != nil {
		return err
	}
	return r.commit(ctx, plan)
}

// An unpacker unpacks the input of an upload under a staging name. It is called again if the input starts over.
type unpacker func(ctx context.Context, r *run, shape copywork.Shape, in io.Reader) (*change.Staged, error)

func unpackCopy(ctx context.Context, r *run, shape copywork.Shape, in io.Reader) (*change.Staged, error) {
	return change.StageRequest(ctx, r.volume, r.job(), r.Work.Request, shape, in)
}

func unpackSync(ctx context.Context, r *run, shape copywork.Shape, in io.Reader) (*change.Staged, error) {
	return dirsync.StageIn(ctx, r.volume, r.job(), r.Work.Request, shape, in)
}

// uploading returns the run function of an operation that changes files and has an input.
func uploading(unpack unpacker) runFunc {
	return func(r *run, ctx context.Context) error { return r.copyIn(ctx, unpack) }
}

// A planner checks a change that has no input, and plans it. It runs inside the fence.
type planner func(context.Context, tree.Volume, tree.Job, copywork.Request) (change.Plan, error)

// editing returns the run function of an operation that changes files and has no input.
func editing(makePlan planner) runFunc {
	return func(r *run, ctx context.Context) error { return r.edit(ctx, makePlan) }
}

// edit runs a removal, move or mkdir.
func (r *run) edit(ctx context.Context, makePlan planner) error {
	targets, err := r.locate()
	if err != nil {
		return err
	}
	end, err := r.beginWrite(ctx, targets...)
	if err != nil {
		return err
	}
	defer end()
	plan, err := makePlan(ctx, r.volume, r.job(), r.Work.Request)
	if err != nil {
		return err
	}
	if !covers(targets, plan.Target) {
		return errNotItsTurn // the destination has stopped being a directory
	}
	return r.commit(ctx, plan)
}

// commit is the point of no return. It is called inside the fence. Once the plan is journaled, the only error is
// ErrStopped, and the agent's next start carries on.
func (r *run) commit(ctx context.Context, plan change.Plan) error {
	if err := r.ownerRule.checkPlan(ctx, r.volume, plan, r.handler.removesPath.holds(r.Work.Request)); err != nil {
		return err
	}
	crash.At("agent.fenced")
	if err := r.stillThere(); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	commitment := Commitment{Plan: plan, Receipt: r.result.Receipt}
	if err := r.Journal.Commit(commitment); err != nil {
		return err
	}
	r.committed = true
	crash.At("agent.planned")
	return r.publish(commitment, false)
}

// publish carries out a commitment and records its result. restarted says that an earlier process made the commitment.
func (r *run) publish(c Commitment, restarted bool) error {
	r.ownerRule.addTree(c.Plan.Target) // a copy or move takes its destination's own name if that was not a directory
	tries := 0
	err := r.retryCommitted(func() error {
		r.result.Receipt = c.Receipt
		r.result.Receipt.Skipped = slices.Clone(c.Receipt.Skipped)
		tries++
		return change.Publish(r.volume, c.Plan, &r.result.Receipt, restarted || tries > 1)
	})
	if errors.Is(err, ErrStopped) {
		return err
	}
	failed := err != nil
	if failed && !errors.Is(err, copywork.Partial) && !errors.Is(err, copywork.OutcomeUnknown) {
		r.resetResult()
		err = cmp.Or(r.gone(), asOutcomeUnknown(err, restarted || tries > 1))
	}
	crash.At("agent.published")
	if r.FastPath && !failed && c.Plan.IsOneRename() {
		r.result.Receipt.End(nil)
		r.result.Unjournaled = true
		r.recorded = true
	} else {
		r.record(err)
	}
	crash.At("agent.recorded")
	r.finish(c.Plan)
	if failed || tries > 1 {
		r.untidy = true // a parent that was being prepared may still have its staging name
	}
	return nil
}

// asOutcomeUnknown turns the failure of a committed plan into outcome_unknown if the plan may have partly run.
// resumed says that there was an earlier try.
func asOutcomeUnknown(err error, resumed bool) error {
	if !copywork.AsError(err).Code.Retryable() && (!resumed || !transient.Is(err)) {
		return err
	}
	return copywork.Errorf(copywork.OutcomeUnknown, "the agent had begun to publish, and then %v", err).
		WithRemedy("The work will not run again. Look at the path to see whether it took effect.")
}

// finish removes what the plan has left behind. It runs only after the receipt is journaled, because until then a
// staging name that is still there is the evidence of how far the work had come.
func (r *run) finish(plan change.Plan) {
	done := r.result.Receipt.State == copywork.StateDone
	err := r.retryCommitted(func() error { return change.Finish(r.volume, plan, done) })
	if errors.Is(err, ErrStopped) {
		return
	}
	r.untidy = err != nil
	if err != nil && done {
		r.record(err)
	}
	// Once the fence ends, later work may change the target. A restart must not set its mode and time again.
	if plan.Top != nil {
		r.Journal.DropPlan()
	}
}
