package runner

import (
	"errors"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree/change"
)

// Resume completes a work that had committed before the agent stopped. recorded
// is its result, if it got that far. No other work may be running in its sandbox.
// Like Run, it returns an Again if it must be called again.
func (r *Runner) Resume(task Task, c Commitment, recorded *Result) (Result, *Again) {
	run := r.start(task)
	run.result.Receipt = c.Receipt
	if recorded != nil {
		run.result, run.recorded = *recorded, true
	}
	if task.Work.Request.Kind == copywork.KindExec {
		run.resumeCommand()
		return run.result, nil
	}
	run.committed = true
	run.untidy = true
	var err error
	if !run.watch(task.Agent, func() { err = run.inSandbox(func() error { return run.complete(c) }) }) {
		return Result{}, &Again{Cause: ErrStopped}
	}
	if again := task.again(err); again != nil {
		return Result{}, again
	}
	if !run.recorded {
		run.job()
		run.record(copywork.Errorf(copywork.OutcomeUnknown, "the agent stopped while publishing, and now %v", err).
			WithRemedy("The work will not run again."))
	}
	run.result.Untidy = run.untidy
	return run.result, nil
}

func (r *run) complete(c Commitment) error {
	switch {
	case !r.recorded:
		if err := r.publish(c, true); err != nil {
			return err
		}
	case c.Plan.Top != nil:
		r.finish(c.Plan)
	default:
		// It may have finished long ago, and what later work has done to its
		// directory is no failure of its own.
		err := r.retryCommitted(func() error { return change.Finish(r.volume, c.Plan, false) })
		if errors.Is(err, ErrStopped) {
			return err
		}
	}
	// Another work may have made a parent that this one was still preparing.
	_ = r.sweep() // if it fails, the result is Untidy
	return nil
}
