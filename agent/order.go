package agent

import (
	"context"
	"slices"

	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
)

// Two works conflict if their paths overlap and one of them is a change. A work does not start while it conflicts with
// one that is in the fence, or with an earlier one that has all its bytes. So it waits before it has opened anything,
// and an older change never overwrites a later one. The hub moves an upload to the end of its order when the upload
// becomes whole, and states that order again on every link, so the agent need not store it.
//
// Where a copy or move lands depends on whether its destination is a directory. The board assumes that it is, so that
// many copies into one directory run side by side. Each change then looks, and goes back to waiting if that was wrong.

// claim is what the board knows of the paths that a job uses.
type claim struct {
	// fenced says that its run is in the fence, or on its way there.
	fenced bool
	// directories are those that its run found on the way to its paths, or nil if it has not looked.
	directories []copywork.Path
	// targets are the paths that its run changes, once those are known.
	targets []copywork.Path
	// blocker is the job that it was last found to wait for, and blockerTargets are the targets that job had then.
	blocker        *job
	blockerTargets []copywork.Path
}

func (j *job) startsInFence() bool { return !j.work.Request.Kind.Uploads() || j.stageInFence }

// isDirectory reports whether path is a directory, as far as j has looked.
func (j *job) isDirectory(path copywork.Path) bool {
	return j.directories == nil || runner.Leading(j.directories)(path)
}

// findBlocker reports whether j has to wait for another job. It remembers the latest such job, which is likely to
// end last, so that a long line of works on one path is searched once for each.
func (b *board) findBlocker(j *job) bool {
	j.blocker = nil
	for _, other := range b.jobs {
		if (j.blocker == nil || other.seq > j.blocker.seq) && j.follows(other) && j.overlaps(other) {
			j.blocker = other
			j.blockerTargets = other.targets
		}
	}
	return j.blocker != nil
}

// stillBlocked reports whether j has to wait for the same job as before. It is asked of every waiting job at every
// change of the board, so it compares paths again only if the blocker's have changed.
func (j *job) stillBlocked() bool {
	if j.blocker == nil {
		return false
	}
	if j.follows(j.blocker) && (slices.Equal(j.blockerTargets, j.blocker.targets) || j.overlaps(j.blocker)) {
		j.blockerTargets = j.blocker.targets
		return true
	}
	j.claim = claim{} // what it saw of the directories may be out of date
	return false
}

// follows reports whether j must wait for other, should their paths overlap.
func (j *job) follows(other *job) bool {
	changes := j.work.Request.Kind.Writes()
	switch {
	case other == j, other.phase == reporting, other.sandbox() != j.sandbox(), j.isCommand(), other.isCommand():
		return false
	case !changes && !other.work.Request.Kind.Writes():
		return false
	case other.fenced:
	case other.seq == 0 || other.seq > j.seq || other.input != link.InputReady: // seq is 0 until it has been offered
		return false
	case !changes && other.phase != waiting:
		return false // a read need not wait while an upload is being staged
	}
	return true
}

func (j *job) overlaps(other *job) bool {
	theirs := other.targets
	if theirs == nil {
		theirs = runner.Targets(other.work.Request, j.isDirectory)
	}
	return slices.ContainsFunc(runner.Targets(j.work.Request, j.isDirectory), func(p copywork.Path) bool {
		return slices.ContainsFunc(theirs, func(q copywork.Path) bool { return j.reaches(p, q) || other.reaches(q, p) })
	})
}

// reaches reports whether j, working at its path p, can see or change q.
func (j *job) reaches(p, q copywork.Path) bool {
	depth, shallow := runner.Depth(j.work.Request)
	return p.Contains(q) && (!shallow || len(q.Names())-len(p.Names()) <= depth)
}

// turn is the [runner.Turn] of a job that the board has started.
type turn struct {
	board *board
	job   *job
}

func (t turn) Locate(directories []copywork.Path) (free bool) {
	t.board.mu.Lock()
	defer t.board.mu.Unlock()
	j := t.job
	j.directories = directories
	if t.board.findBlocker(j) {
		return false
	}
	j.targets = runner.Targets(j.work.Request, j.isDirectory)
	return true
}

func (t turn) Publish(target copywork.Path) {
	t.board.mu.Lock()
	defer t.board.mu.Unlock()
	t.job.fenced = true
	t.job.targets = []copywork.Path{target}
}

func (t turn) Yield(ctx context.Context, wait func() error) (bool, error) {
	b, j := t.board, t.job
	resumed := make(chan struct{})
	var allowed bool
	b.change(func() {
		if allowed = j.phase == running && b.mayYield(j); allowed {
			j.phase = yielded
			j.resumed = resumed
		}
	})
	if !allowed {
		return false, nil
	}
	err := wait()
	b.change(func() { j.advance(yielded, resuming) })
	select {
	case <-resumed:
	case <-ctx.Done():
		b.change(func() { j.advance(resuming, running) }) // it needs no slot to tidy up
	}
	return true, err
}

// advance changes j's phase, unless the job has ended meanwhile because its run was left behind.
func (j *job) advance(from, to phase) {
	if j.phase == from {
		j.phase = to
	}
}

// mayYield reports whether one more run of j's sandbox may wait with its files open.
func (b *board) mayYield(j *job) bool {
	total, inSandbox := 0, 0
	for _, other := range b.jobs {
		if other.phase != yielded && other.phase != resuming {
			continue
		}
		total++
		if other.sandbox() == j.sandbox() {
			inSandbox++
		}
	}
	return total < b.slots && inSandbox < max(b.slots/4, 1)
}
