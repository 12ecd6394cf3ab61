package agent

import (
	"encoding/json"

	"go.uber.org/zap"

	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/copywork"
	"example.com/sluice/queue"
)

// journal keeps one work's progress in the queue. Each write is safe to repeat, and is repeated after a transient
// error.
type journal struct {
	agent *agent
	work  copywork.Work
	// unattended says that no caller is waiting for the work, so a shortage is waited out.
	unattended bool
}

func (j journal) Resolve(resolution runner.Resolution) error {
	data, err := json.Marshal(resolution)
	if err != nil {
		return queueError(err)
	}
	ctx := j.agent.ctx
	err = runner.Retry(ctx, j.unattended, func() error { return j.agent.queue.SaveResolution(j.work.ID, data) })
	if err != nil && ctx.Err() != nil {
		return runner.ErrStopped
	}
	return queueError(err)
}

// resolutionOf returns the resolution that a record holds, or nil.
func resolutionOf(record queue.Record) (resolution *runner.Resolution, err error) {
	if record.Resolution != nil {
		err = json.Unmarshal(record.Resolution, &resolution)
	}
	return resolution, err
}

func (j journal) Commit(c runner.Commitment) error {
	data, err := json.Marshal(c)
	if err != nil {
		return queueError(err)
	}
	ctx := j.agent.ctx
	err = runner.Retry(ctx, j.unattended, func() error { return j.agent.queue.SavePlan(j.work.ID, data) })
	if err == nil {
		return nil
	}
	// A commit that failed may have taken effect all the same, and a restart must not carry out its plan.
	_ = j.agent.queue.SavePlan(j.work.ID, nil)
	if ctx.Err() != nil {
		return runner.ErrStopped
	}
	return queueError(err)
}

func (j journal) Amend(c runner.Commitment) {
	data, err := json.Marshal(c)
	if err == nil {
		err = runner.Retry(j.agent.ctx, j.unattended, func() error { return j.agent.queue.SavePlan(j.work.ID, data) })
	}
	if err != nil {
		j.agent.log.Warn("cannot journal the state of a process", workField(j.work), zap.Error(err))
	}
}

func (j journal) Record(result runner.Result) {
	if result.Output.IsInline() && !j.work.Request.Kind.Writes() {
		return // A read has changed nothing, and nobody has seen this output yet, so it can simply run again.
	}
	data, err := json.Marshal(reportOf(j.work, result))
	if err == nil {
		err = runner.Retry(j.agent.ctx, j.unattended, func() error { return j.agent.queue.SaveReport(j.work.ID, data) })
	}
	if err != nil {
		j.agent.log.Error("cannot journal a receipt", workField(j.work), zap.Error(err))
	}
}

func (j journal) DropPlan() {
	err := runner.Retry(j.agent.ctx, j.unattended, func() error { return j.agent.queue.SavePlan(j.work.ID, nil) })
	if err != nil {
		j.agent.log.Warn("cannot journal that a plan is carried out", workField(j.work), zap.Error(err))
	}
}

// queueError explains a write to the queue that has used up its tries. The result is not transient, so that the
// run around the write is not tried again as well.
func queueError(err error) error {
	if err == nil {
		return nil
	}
	why := copywork.AsError(err)
	return copywork.Errorf(why.Code, "the agent cannot write its queue: %s", why.Message).WithRemedy(why.Remedy)
}
