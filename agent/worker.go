package agent

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/agent/internal/sched"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/op"
	"example.com/sluice/internal/transient"
	"example.com/sluice/queue"
)

const (
	// maxCrashes is how often the agent may crash while a work is running, before the work is failed.
	maxCrashes = 5
	// quarantineCrashes is the number of crashes after which a work is run apart from other work. See package sched.
	quarantineCrashes = 2
	// replayMargin is how long a receipt is kept after its work has expired. An expired work is refused anyway, so
	// the margin only allows for a clock that is set back.
	replayMargin = time.Hour
	// readMargin is how long the receipt of a read is kept. Repeating a read does no harm, so the receipt only has to
	// answer an offer that crossed the report.
	readMargin = time.Minute
	// journalReceiptAfter is how long the hub may take to confirm a receipt that the queue does not have.
	journalReceiptAfter = 200 * time.Millisecond
)

// work runs a job that the scheduler has started, and reports it.
func (a *agent) work(ctx context.Context, run *sched.Run) {
	began := time.Now()
	result, again := a.run(ctx, run)
	a.endRun(run, began, result, again)
}

// endRun reports the result of a run, or has the work run again.
func (a *agent) endRun(run *sched.Run, began time.Time, result runner.Result, again *runner.Again) {
	if again != nil {
		a.logAgain(run.Work, again)
		a.countStop(run.Work)
		a.scheduler.Postpone(run.Job, *again)
		return
	}
	a.logEnd(run.Work, result.Receipt, zap.Duration("took", time.Since(began)))
	if result.Unjournaled {
		a.concludeUnjournaled(run, result)
		return
	}
	a.scheduler.Finish(run.Job)
	a.conclude(a.ctx, run.Work, result)
}

// concludeUnjournaled is conclude for a result that is not in the queue. The hub stores a receipt before it answers, so
// the queue gets the receipt only if that answer is late. Until one of them has it, the job keeps its paths.
func (a *agent) concludeUnjournaled(run *sched.Run, result runner.Result) {
	a.scheduler.FreeSlot(run.Job)
	var once sync.Once
	finish := func(delivered bool) {
		once.Do(func() {
			if !delivered {
				journal{agent: a, work: run.Work, unattended: false}.Record(result)
			}
			a.scheduler.Finish(run.Job)
		})
	}
	late := time.AfterFunc(journalReceiptAfter, func() { finish(false) })
	delivered := a.deliverResult(a.ctx, run.Work, result)
	late.Stop()
	finish(delivered)
	if delivered {
		a.retireDelivered(a.ctx, run.Work, result)
	}
}

func (a *agent) logAgain(work copywork.Work, again *runner.Again) {
	if again != nil && transient.Is(again.Cause) {
		a.log.Warn("work will be tried again", workField(work), zap.Error(again.Cause))
	}
}

// countStop journals that a run has ended without a crash.
func (a *agent) countStop(work copywork.Work) {
	if err := runner.Retry(a.ctx, true, func() error { return a.queue.Stop(work.ID) }); err != nil {
		a.log.Warn("cannot journal that a run ended without a crash", workField(work), zap.Error(err))
	}
}

func (a *agent) run(ctx context.Context, run *sched.Run) (runner.Result, *runner.Again) {
	work := run.Work
	record, err := a.begin(run)
	if err != nil {
		result := failure(work, queueError(err))
		result.Untidy = work.Request.Kind.Uploads() // an earlier run may have staged it
		return result, nil
	}
	crash.At("agent.begun")
	// A process must start before its work expires, and may then run for any time.
	if !op.Of(work.Request.Kind).Attachable || time.Now().After(work.Expires) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, work.Expires, errExpired(work))
		defer cancel()
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	tracker := run.Job.Progress()
	task := runner.Task{
		Work:         work,
		Run:          record.Runs,
		Input:        a.hub.source(work.ID, tracker),
		Journal:      journal{agent: a, work: work, unattended: run.Staged},
		Agent:        a.ctx,
		Turn:         run,
		Backoff:      run.RetryPolicy,
		StageInFence: run.StageInFence,
		Resolution:   run.Resolution,
		// A caller who is waiting would rather hear what is wrong. Staged work has no caller, and must be carried out.
		Unattended: run.Staged,
		FastPath:   run.FastPath,
		Progress:   tracker,
		Bundle:     run.Bundle,
	}
	task.Output = func(ctx context.Context, hold blob.Hold, shape copywork.Shape) (blob.Conn, int64, error) {
		run.AcknowledgeNow() // its caller can start to read
		return a.hub.sink(work.ID, tracker)(ctx, hold, shape)
	}
	if run.Inline != nil {
		task.Input = run.Inline.Source
	}
	if crashedTooOften(record) {
		abort(copywork.Errorf(copywork.Internal, "the agent crashed %d times while running this work", maxCrashes).
			WithRemedy("The work changed nothing and will not run again. See the agent's log."))
	}
	if record.Crashes() > 2*maxCrashes { // Even cleaning up after this work crashes the agent.
		return failure(work, context.Cause(ctx)), nil
	}
	return a.runner.Run(ctx, task)
}

// begin counts a run, unless that was done as the work was accepted.
func (a *agent) begin(run *sched.Run) (queue.Record, error) {
	if run.FastPath {
		return queue.Record{Work: run.Work, Runs: 1}, nil
	}
	var record queue.Record
	err := runner.Retry(a.ctx, run.Staged, func() (err error) {
		record, _, err = a.queue.Begin(run.Work.ID)
		return err
	})
	return record, err
}

// crashedTooOften must be called after Begin has counted the run that is about to start.
func crashedTooOften(r queue.Record) bool { return r.Crashes() > maxCrashes }

// conclude delivers a result, then retires its work.
func (a *agent) conclude(ctx context.Context, work copywork.Work, result runner.Result) {
	if a.deliverResult(ctx, work, result) {
		a.retireDelivered(ctx, work, result)
	}
}

// deliverResult returns false if the agent stopped before the hub had the result.
func (a *agent) deliverResult(ctx context.Context, work copywork.Work, result runner.Result) bool {
	crash.At("agent.finished")
	return a.deliver(ctx, reportOf(work, result))
}

// retireDelivered tidies up after a work whose result the hub has, and retires it.
func (a *agent) retireDelivered(ctx context.Context, work copywork.Work, result runner.Result) {
	crash.At("agent.reported")
	report := reportOf(work, result)
	if result.Untidy && !a.tidy(ctx, work) {
		return
	}
	// Only a hub that was restored from a backup offers the work again, and such a hub no longer has the output.
	if report.Output != nil {
		gone := copywork.Errorf(copywork.Expired, "the work's output was delivered before, and is not kept")
		report = reportOf(work, failure(work, gone))
	}
	report.Receipt.Skipped = nil
	delays := backoff.Backoff{Min: 20 * time.Millisecond, Max: 5 * time.Second}
	for a.retire(work, report) != nil {
		if delays.Wait(ctx) != nil {
			return
		}
	}
	a.scheduler.Remove(work.ID)
}

// tidy removes the staging names that a work could not remove as it ended. It returns false if the agent stopped
// first, and the next start then tries again.
func (a *agent) tidy(ctx context.Context, work copywork.Work) bool {
	resolution, err := a.journaledResolution(ctx, work)
	if err == nil {
		limit := func(try func() error) error { return a.lookups.do(ctx, work.Sandbox, try) }
		err = a.runner.Tidy(ctx, work, resolution, limit)
	}
	if ctx.Err() != nil {
		return false
	}
	if err != nil && !errors.Is(err, copywork.SandboxNotFound) {
		a.log.Warn("cannot clean up after a work; temporary files may remain in its sandbox",
			workField(work), zap.String("sandbox", work.Sandbox), zap.Error(err))
	}
	return true
}

// journaledResolution returns where a work's links led, or nil if the work has followed none.
func (a *agent) journaledResolution(ctx context.Context, work copywork.Work) (*runner.Resolution, error) {
	if !work.Request.FollowLinks {
		return nil, nil
	}
	var record queue.Record
	err := runner.Retry(ctx, true, func() (err error) {
		record, err = a.queue.Get(work.ID)
		return err
	})
	if err != nil {
		return nil, err
	}
	return resolutionOf(record)
}

// retire ends a work in the queue, and keeps report as the answer to any later offer of that work.
func (a *agent) retire(work copywork.Work, report link.Report) error {
	data, err := json.Marshal(report)
	if err != nil {
		return err
	}
	until := work.Expires.Add(replayMargin)
	// A process can end long after its work has expired.
	if soonest := time.Now().Add(readMargin); !work.Request.Kind.Writes() || until.Before(soonest) {
		until = soonest
	}
	return a.queue.Retire(work.ID, data, until)
}

// deliver repeats a report until the hub has accepted it, or has refused it for good. It returns false if the agent
// stopped first.
func (a *agent) deliver(ctx context.Context, report link.Report) bool {
	delays := backoff.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}
	for {
		err := a.hub.report(ctx, report)
		if err == nil || errors.Is(err, copywork.NotFound) || errors.Is(err, copywork.InvalidRequest) {
			return true
		}
		if delays.Wait(ctx) != nil {
			return false
		}
	}
}

func (a *agent) logEnd(work copywork.Work, r copywork.Receipt, extra zap.Field) {
	a.metrics.CountWork(work.Request.Kind, r)
	a.log.Info("work ended", append(endFields(work, r), extra)...)
}

func reportOf(work copywork.Work, r runner.Result) link.Report {
	return link.Report{Receipt: r.Receipt, Incarnation: work.Incarnation, Output: r.Output}
}

func failure(work copywork.Work, why error) runner.Result {
	receipt := copywork.Receipt{ID: work.ID}
	receipt.End(why)
	return runner.Result{Receipt: receipt}
}

func errExpired(work copywork.Work) error {
	return copywork.Errorf(copywork.Expired, "by the agent's clock, the work expired at %s",
		work.Expires.UTC().Format(time.RFC3339)).
		WithRemedy("Submit it again. If it is new, check the clocks of the host and the hub.")
}
