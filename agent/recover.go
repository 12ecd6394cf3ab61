package agent

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/agent/internal/progress"
	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/agent/internal/sched"
	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/link"
	"example.com/sluice/queue"
)

// unfinished is a work that had committed, or ended, before the last stop.
type unfinished struct {
	job     *sched.Job
	work    copywork.Work
	backoff *runner.Backoff
	// resolution is set if the work has followed links.
	resolution *runner.Resolution
	// report is set if it had ended, and commitment if there may be more to do.
	report     *link.Report
	commitment *runner.Commitment
}

// recover adds all open work to the scheduler. It finishes the work that had committed, before any other work in the
// same sandbox. It takes one sandbox at a time, so that a work which crashes the agent is the only one blamed, but it
// waits no longer than sched.HeadStart in total.
func (a *agent) recover(ctx context.Context) error {
	records, err := a.queue.Unretired()
	if err != nil {
		return err
	}
	bySandbox := map[string][]unfinished{}
	for _, record := range records {
		u, err := readRecord(record)
		if err != nil {
			return err
		}
		if record.Plan == nil && record.Report == nil {
			a.scheduler.AddQueued(u.work, u.resolution, record.Crashes() >= quarantineCrashes)
			continue
		}
		if u.report == nil && u.commitment.Process != nil {
			a.adopt(u)
			continue
		}
		u.job = a.scheduler.AddRecovering(u.work)
		bySandbox[u.job.SandboxKey()] = append(bySandbox[u.job.SandboxKey()], u)
	}
	waiting, stop := context.WithTimeout(ctx, sched.HeadStart)
	defer stop()
	for _, works := range bySandbox {
		yielded := make(chan struct{})
		a.tasks.Go(func() { a.resumeAll(ctx, works, sync.OnceFunc(func() { close(yielded) })) })
		select {
		case <-yielded:
		case <-waiting.Done():
		}
	}
	return nil
}

// adopt goes on supervising a process that had started. It holds no other work up.
func (a *agent) adopt(u unfinished) {
	ctx, run := a.scheduler.AddAdopted(u.work)
	finish := a.runner.Adopt(u.work, *u.commitment)
	a.tasks.Go(func() {
		// The count keeps this run's output apart from any that an earlier run had begun to send.
		record, err := a.begin(run)
		if err != nil {
			a.log.Warn("cannot journal the start of a run", workField(u.work), zap.Error(err))
		}
		tracker := run.Job.Progress()
		result, again := finish(ctx, runner.Task{
			Work:     u.work,
			Run:      record.Runs,
			Output:   a.hub.sink(u.work.ID, tracker),
			Journal:  journal{agent: a, work: u.work, unattended: true},
			Agent:    a.ctx,
			Turn:     run,
			Progress: tracker,
		})
		a.endRun(run, u.commitment.Process.Command.Created, result, again)
	})
}

func readRecord(record queue.Record) (u unfinished, err error) {
	u = unfinished{work: record.Work, backoff: new(runner.Backoff)}
	u.resolution, err = resolutionOf(record)
	if err == nil && record.Report != nil {
		err = json.Unmarshal(record.Report, &u.report)
	}
	if err == nil && record.Plan != nil {
		err = json.Unmarshal(record.Plan, &u.commitment)
	}
	return u, err
}

// resumeAll finishes one sandbox's works. It calls yield when it is done, and whenever it has to wait for a retry.
func (a *agent) resumeAll(ctx context.Context, works []unfinished, yield func()) {
	defer yield()
	for i, u := range works {
		for _, later := range works[i+1:] {
			later.job.Progress().BeginWaitForWork(u.work.ID)
		}
		result, again := a.resume(ctx, u)
		for again != nil {
			if source.Unreachable(again.Cause) {
				u.job.Progress().BeginWait(progress.Engine)
			}
			yield()
			if ctx.Err() != nil || backoff.Sleep(ctx, again.After) != nil {
				return
			}
			result, again = a.resume(ctx, u)
		}
		a.logEnd(u.work, result.Receipt, zap.Bool("recovered", true))
		a.scheduler.Finish(u.job)
		a.tasks.Go(func() { a.conclude(ctx, u.work, result) })
	}
}

func (a *agent) resume(ctx context.Context, u unfinished) (runner.Result, *runner.Again) {
	u.job.Progress().EndAllWaits()
	var recorded *runner.Result
	if u.report != nil {
		recorded = &runner.Result{Receipt: u.report.Receipt, Output: u.report.Output}
	}
	if u.commitment == nil {
		recorded.Untidy = recorded.Receipt.Error != nil && runner.Stages(u.work.Request.Kind)
		return *recorded, nil
	}
	// If the run cannot be counted, finishing the change still matters more.
	counted, _, beginErr := a.queue.Begin(u.work.ID)
	if beginErr == nil && crashedTooOften(counted) {
		return a.giveUp(u.work, recorded), nil
	}
	task := runner.Task{
		Work:       u.work,
		Journal:    journal{agent: a, work: u.work, unattended: true},
		Agent:      ctx,
		Resolution: u.resolution,
		Backoff:    u.backoff,
		Unattended: time.Now().Before(u.work.Expires),
		Progress:   u.job.Progress(),
	}
	result, again := a.runner.Resume(task, *u.commitment, recorded)
	if beginErr == nil {
		a.countStop(u.work)
	}
	a.logAgain(u.work, again)
	return result, again
}

func (a *agent) giveUp(work copywork.Work, recorded *runner.Result) runner.Result {
	if recorded != nil {
		return *recorded
	}
	why := copywork.Errorf(copywork.OutcomeUnknown, "the agent crashed %d times while publishing this work", maxCrashes).
		WithRemedy("The work will not run again. Look at the path, and see the agent's log.")
	result := failure(work, why)
	journal{agent: a, work: work, unattended: true}.Record(result)
	return result
}
