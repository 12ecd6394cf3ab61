package agent

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"example.com/sluice/agent/internal/livecall"
	"example.com/sluice/agent/internal/permit"
	"example.com/sluice/agent/internal/progress"
	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/op"
)

// livePermits limits the live calls that are served at once.
//
// A live call holds one permit for as long as it has its sandbox open. It begins as a brief call, for which it waits
// its turn. If it may take long, it becomes a stream, or is refused if there are too many. So follows, watches and
// slow readers never delay a stat. A call that hangs in a guest's filesystem keeps its permit, which bounds the
// threads that such a sandbox can tie up.
type livePermits struct {
	brief, streams *permit.Pool
	maxStreams     int
}

// maxBriefInSandbox is enough to keep several cores busy.
const maxBriefInSandbox = 8

func newLivePermits(maxStreams int) livePermits {
	return livePermits{
		brief:      permit.NewPool(max(maxStreams, 2*maxBriefInSandbox), maxBriefInSandbox),
		streams:    permit.NewPool(maxStreams, sandboxShare(maxStreams)),
		maxStreams: maxStreams,
	}
}

// sandboxShare returns how much of one of the host's limits a sandbox gets.
func sandboxShare(limit int) int { return max(limit/4, 1) }

func (p livePermits) acquireStream(work copywork.Work) (release func(), err error) {
	const remedy = "Try again when some have ended, or raise max_streams under [live] in agent.toml."
	release, err = p.streams.TryAcquire(work.Incarnation)
	switch {
	case errors.Is(err, permit.ErrSandboxFull):
		const message = "%s has %d follows, watches, searches and long reads, which is its share of the limit (max_streams)"
		return nil, copywork.Errorf(copywork.Busy, message, work.Sandbox, sandboxShare(p.maxStreams)).WithRemedy(remedy)
	case err != nil:
		const message = "the agent has %d follows, watches, searches and long reads, which is its limit (max_streams)"
		return nil, copywork.Errorf(copywork.Busy, message, p.maxStreams).WithRemedy(remedy)
	}
	return release, nil
}

// takeCall starts to serve a live call. The call touches neither the queue nor the journal, so the agent does not wait
// for it when it stops.
func (a *agent) takeCall(calls *livecall.Table, in *linkpb.LiveCall) {
	request, err := link.DecodeCall(in)
	call, refusal := calls.Open(request.Work.ID, in.GetCredit())
	if err := errors.Join(err, refusal); err != nil {
		go a.endCall(call, request.Work, failure(request.Work, err).Receipt)
		return
	}
	go a.serveCall(call, request)
}

func (a *agent) serveCall(call *livecall.Call, request live.Call) {
	ctx := call.Context()
	release, err := a.prepareCall(ctx, &request.Work, call.Progress())
	if err != nil {
		a.endCall(call, request.Work, failure(request.Work, err).Receipt)
		return
	}
	defer func() { release() }()
	isStream := false
	task := runner.LiveTask{Call: request, Output: call, Progress: call.Progress()}
	task.BecomeStream = func() error {
		if isStream {
			return nil
		}
		releaseStream, err := a.live.acquireStream(request.Work)
		if err != nil {
			return err
		}
		release()
		release = releaseStream
		isStream = true
		return nil
	}
	receipt := a.runner.Serve(ctx, task)
	a.metrics.CountWork(request.Work.Request.Kind, receipt)
	a.endCall(call, request.Work, receipt)
}

func (a *agent) endCall(call *livecall.Call, work copywork.Work, receipt copywork.Receipt) {
	if entry := a.log.Check(zap.DebugLevel, "live call ended"); entry != nil {
		entry.Write(endFields(work, receipt)...)
	}
	call.End(receipt)
}

// prepareCall binds a live call to its sandbox's incarnation, and waits until the call may open that sandbox.
func (a *agent) prepareCall(
	ctx context.Context,
	work *copywork.Work,
	tracker *progress.Tracker,
) (release func(), err error) {
	if op.Of(work.Request.Kind).Effect == op.ControlsCommand {
		return func() {}, nil // The call opens no sandbox, and package process has limits of its own.
	}
	work.Incarnation, err = a.bind(ctx, work.Sandbox, "", tracker)
	if err != nil {
		return nil, err
	}
	if err := a.scheduler.AwaitStaged(ctx, *work, tracker); err != nil {
		return nil, err
	}
	tracker.BeginWait(progress.Slot)
	defer tracker.EndWait(progress.Slot)
	return a.live.brief.Acquire(ctx, work.Incarnation)
}
