package runner

import (
	"errors"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree/change"
)

// Resume completes a work that had committed before the agent stopped. recorded is the work's result, if it got that
// far. No other work may be running in the sandbox. If Resume returns an [Again], it must be called again.
func (r *Runner) Resume(task Task, c Commitment, recorded *Result) (Result, *Again) {
	run := r.start(task)
	if recorded != nil {
		run.result = *recorded
		run.recorded = true
	}
	if run.handler.resume == nil {
		if !run.recorded {
			run.record(errNoHandler(task.Work.Request.Kind).
				WithRemedy("The work will not run again. Look at the path to see whether it took effect."))
		}
		return run.result, nil
	}
	if !run.recorded {
		run.result.Receipt = c.Receipt
	}
	return run.handler.resume(run, c)
}

// resumeChange carries out the rest of a journaled plan.
func (r *run) resumeChange(c Commitment) (Result, *Again) {
	r.committed = true
	r.untidy = true
	var err error
	finished := r.doOrAbandon(r.Agent, func() {
		err = r.inSandbox(func() error { return r.complete(c) })
	})
	if !finished {
		return Result{}, &Again{Cause: ErrStopped}
	}
	if rerun := r.again(err); rerun != nil {
		return Result{}, rerun
	}
	if !r.recorded {
		r.resetResult()
		r.record(copywork.Errorf(copywork.OutcomeUnknown, "the agent stopped while publishing, and now %v", err).
			WithRemedy("The work will not run again."))
	}
	r.result.Untidy = r.untidy
	return r.result, nil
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
		// The work may have finished long ago, and later work may have changed its directory since.
		// So an error here does not change the receipt.
		err := r.retryCommitted(func() error { return change.Finish(r.volume, c.Plan, false) })
		if errors.Is(err, ErrStopped) {
			return err
		}
	}
	// This work may have been preparing a parent under a staging name, when another work made that parent.
	_ = r.sweep() // if this fails, the result says that a cleanup is needed
	return nil
}
