package runner

import (
	"context"
	"errors"

	"example.com/sluice/copywork"
)

// Turn is what a run tells the scheduler that started it, so that other work can wait before it has opened anything.
type Turn interface {
	// Resolved says where the request's links lead, for this run and all later ones. It returns false if the work then
	// turns out to overlap work for which it must wait.
	Resolved(*Resolution) bool
	// Locate gives the deepest directory that exists on the way to each of a change's paths. It returns false if
	// the change then turns out to overlap work for which it must wait.
	Locate(directories []copywork.Path) bool
	// EnteringFence says that a staged upload is about to enter the fence at target.
	EnteringFence(target copywork.Path)
	// Yield calls wait without the run's slot, and returns its error once the run has a slot again or ctx has
	// ended. It returns false, without calling wait, if too many runs are waiting with open files already.
	Yield(ctx context.Context, wait func() error) (yielded bool, err error)
	// Started says that a process has started, so that its work can be acknowledged.
	Started()
	// SkipsGrace reports whether the hub wants a canceled command killed at once.
	SkipsGrace() bool
	// Background returns a channel that is closed once a process needs no caller.
	Background() <-chan struct{}
}

// These errors end a run that has changed nothing, and make the scheduler start it again.
var (
	errNotItsTurn = errors.New("other work has the path")
	errRestage    = errors.New("the upload has to be staged inside the fence")
)

// beginWrite enters the fence as the one writer of paths.
func (r *run) beginWrite(ctx context.Context, paths ...copywork.Path) (end func(), err error) {
	return r.enterFence(ctx, func(ctx context.Context) (func(), error) {
		return r.fence.BeginWrite(ctx, r.sandbox.Incarnation, paths...)
	})
}

// beginRead enters the fence as a reader of the request's path.
func (r *run) beginRead(ctx context.Context) (end func(), err error) {
	req := r.Work.Request
	return r.enterFence(ctx, func(ctx context.Context) (func(), error) {
		if depth, shallow := r.handler.depthOf(req); shallow {
			return r.fence.BeginShallowRead(ctx, r.sandbox.Incarnation, req.Path, depth)
		}
		return r.fence.BeginRead(ctx, r.sandbox.Incarnation, req.Path)
	})
}

// enterFence calls begin, and gives up the run's slot if that has to wait.
func (r *run) enterFence(ctx context.Context, begin func(context.Context) (func(), error)) (end func(), err error) {
	ctx = copywork.WithFenceTrace(ctx, r.Work.ID, r.Progress.BeginWaitForWork)
	if r.Turn == nil {
		defer r.Progress.EndWaitForWork()
		return begin(ctx)
	}
	// Given a context that has ended, the fence lets the run in only if it need not wait.
	ended, cancel := context.WithCancel(ctx)
	cancel()
	if end, err = begin(ended); err == nil {
		r.Progress.EndWaitForWork()
		return end, nil
	}
	yielded, err := r.Turn.Yield(ctx, func() (err error) {
		defer r.Progress.EndWaitForWork()
		end, err = begin(ctx)
		return err
	})
	if !yielded {
		return nil, errNotItsTurn // The work goes on waiting for the other one until its next run.
	}
	return end, err
}
