package runner

import (
	"context"
	"time"

	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/op"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree/change"
)

// tidyTimeout is how long after a work's end the agent keeps trying to remove its staging names.
const tidyTimeout = 10 * time.Minute

// Stages reports whether work of this kind may put staging names in its sandbox.
func Stages(kind copywork.Kind) bool { return op.Of(kind).Effect == op.ChangesFiles }

// sweep removes the work's staging names, all of which lie on the way to its destination.
func (r *run) sweep() error {
	paths := r.reach()
	v := r.volume
	v.Root = unrestricted(v.Root) // a link's owner may have lost the right to go where the work has staged
	err := change.Sweep(v, r.Work.ID, paths[len(paths)-1])
	r.untidy = err != nil
	return err
}

// Tidy removes the staging names of a work whose result was Untidy. The error that ended the work may last for a
// while, so it keeps trying. Each try is made through limit, which bounds how many run at once.
func (r *Runner) Tidy(
	ctx context.Context,
	work copywork.Work,
	res *Resolution,
	limit func(try func() error) error,
) error {
	if work.Request.FollowLinks && res == nil {
		return nil // a work stages nothing before its resolution is journaled
	}
	ctx, cancel := context.WithTimeout(ctx, tidyTimeout)
	defer cancel()
	try := func() error {
		run := r.start(Task{Work: work, Agent: ctx, Resolution: res})
		var err error
		if !run.doOrAbandon(ctx, func() { err = run.inSandbox(run.sweep) }) {
			return context.Cause(ctx)
		}
		return err
	}
	var policy Backoff
	for {
		err := limit(try)
		passes := transient.Is(err) || source.Unreachable(err)
		if !passes || backoff.Sleep(ctx, policy.longer()) != nil {
			return err
		}
	}
}
