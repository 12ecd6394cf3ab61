package agent

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/agent/internal/progress"
	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/agent/internal/sched"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/transient"
	"example.com/sluice/queue"
)

// takeOffer gives a work its place in the scheduler at once, but acknowledges the work only once it is in the queue.
// If takeOffer returns an error, the agent must reconnect, which makes the hub repeat the offer.
func (a *agent) takeOffer(ctx context.Context, hub *control, in *linkpb.Offer) error {
	// An offer that cannot be decoded is refused below, unless the agent already knows its work.
	offer, refusal := link.DecodeOffer(in)
	state, open := a.scheduler.Lookup(offer.Work.ID)
	if state == sched.Unknown {
		if ended, err := a.reportAgain(ctx, offer.Work.ID); ended || err != nil {
			return err
		}
	}
	switch {
	case state == sched.Ended:
		return nil
	case state == sched.Active:
		a.scheduler.Update(offer, hub.acknowledge)
		return nil
	case refusal == nil:
		refusal = a.checkOffer(offer, open)
	}
	j := a.scheduler.AddOffered(offer)
	if refusal != nil {
		a.scheduler.Finish(j)
		a.tasks.Go(func() { a.refuse(ctx, offer.Work, refusal) })
		return nil //nolint:nilerr // the refusal is reported to the hub, and the link goes on
	}
	a.scheduler.Update(offer, hub.acknowledge)
	a.tasks.Go(func() {
		if work, err := a.accept(ctx, offer, j.Progress()); err == nil {
			crash.At("agent.accepted")
			a.scheduler.Bound(j, work)
		} else if ctx.Err() == nil { // If the agent is stopping, the hub offers the work again after the next start.
			a.scheduler.Finish(j)
			a.refuse(ctx, work, err)
		}
	})
	return nil
}

// reportAgain repeats the report of a work that has already ended, and says whether there was such a work.
func (a *agent) reportAgain(ctx context.Context, id string) (ended bool, _ error) {
	record, err := a.queue.Get(id)
	if errors.Is(err, queue.ErrUnknown) {
		return false, nil
	}
	if transient.Is(err) {
		return false, copywork.AsError(err).Within("the agent cannot read its queue")
	}
	var report link.Report
	if err == nil {
		err = json.Unmarshal(record.Report, &report)
	}
	if err != nil {
		work := copywork.Work{ID: id}
		why := copywork.Errorf(copywork.OutcomeUnknown, "the agent cannot read its record of this work: %v", err)
		report = reportOf(work, failure(work, why))
	}
	a.tasks.Go(func() { a.deliver(ctx, report) })
	return true, nil
}

// checkOffer returns any reason to refuse an offer that can be found without looking at the sandbox.
func (a *agent) checkOffer(offer link.Offer, open int) error {
	switch {
	case offer.Cancel:
		return sched.ErrCanceled
	case offer.Work.Queue != a.queue.ID():
		return copywork.Errorf(copywork.OutcomeUnknown, "the work was given to a queue that this agent no longer has")
	case time.Now().After(offer.Work.Expires):
		return errExpired(offer.Work)
	case open >= a.cfg.Room:
		return copywork.Errorf(copywork.Busy, "the agent has %d open works, which is its limit (room)", open).
			WithRemedy("Try again shortly.")
	}
	return a.scheduler.CheckMemory(offer.Work)
}

// accept binds a new work to its sandbox's incarnation, and commits the work to the queue.
func (a *agent) accept(ctx context.Context, offer link.Offer, tracker *progress.Tracker) (copywork.Work, error) {
	work := offer.Work
	incarnation, err := a.bind(ctx, work.Sandbox, work.Incarnation, tracker)
	if err != nil {
		return work, err
	}
	work.Incarnation = incarnation
	crash.At("agent.offered")
	repeated := false
	err = runner.Retry(ctx, false, func() (err error) {
		if sched.IsFastPath(offer) {
			err = a.queue.AddBegun(work)
		} else {
			err = a.queue.Add(work, nil)
		}
		if repeated && errors.Is(err, copywork.Conflict) {
			// The commit that failed took effect all the same. Another commit makes it durable.
			return a.queue.SavePlan(work.ID, nil)
		}
		repeated = true
		return err
	})
	return work, queueError(err)
}

// refuse reports that a work is refused. It journals the refusal first, so that a repeated offer which crosses the
// report is not accepted after all. If the queue cannot be written, the scheduler remembers the refusal until the hub
// has the report.
func (a *agent) refuse(ctx context.Context, work copywork.Work, why error) {
	a.log.Info("refused work", workField(work), zap.String("sandbox", work.Sandbox), zap.Error(why))
	report := reportOf(work, failure(work, why))
	_ = a.retire(work, report)
	a.deliver(ctx, report)
	a.scheduler.Remove(work.ID)
}
