package sched

import (
	"slices"

	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/op"
)

// Two works conflict if their paths overlap and at least one of them needs the fence exclusively. A work does not
// start while it conflicts with a work that is in the fence, or with an earlier work that has all of its input. So a
// work waits before it has opened anything, and an older change never overwrites a later one. The hub moves an upload
// to the end of its order when the upload becomes whole. It states that order again on every link, so the agent need
// not store it.
//
// Where a copy or move lands depends on whether its destination is a directory. The scheduler assumes that it is, so
// that many copies into one directory run side by side. Each such run then looks at the destination and calls
// [Run.Locate]. If the assumption was wrong and hid a conflict, the job goes back to waiting.
//
// The paths of a work that follows links are unknown until a run has read the links and called [Run.Resolved]. Until
// then the job may overlap anything, so later jobs wait for it. The job itself waits for every earlier change, which
// may make or replace one of its links.

// pathUse is what the scheduler knows of the paths that a job uses.
type pathUse struct {
	// fenced says that the job's run is in the fence, or on its way there.
	fenced bool
	// directories are the deepest directories that a run found on the way to its paths. It is nil until a run looks.
	directories []copywork.Path
	// targets are the paths that the run changes. It is nil until they are known.
	targets []copywork.Path
	// blocker is the job that this job was last found to wait for, and blockerTargets are its targets at that time.
	blocker        *Job
	blockerTargets []copywork.Path
}

// startsInFence reports whether the job's run enters the fence first. An upload normally unpacks its input before.
func (j *Job) startsInFence() bool { return !j.operation.HasInput() || j.stageInFence }

// isUnresolved reports whether the job follows links that no run has read yet.
func (j *Job) isUnresolved() bool { return j.work.Request.FollowLinks && j.resolution == nil }

// targets returns the paths that the job reads or changes, once any links in them are resolved.
func (j *Job) targets(isDirectory func(copywork.Path) bool) []copywork.Path {
	return runner.Targets(j.resolution.Apply(j.work.Request), isDirectory)
}

// isDirectory reports whether path is a directory. The answer is yes until a run of the job has looked.
func (j *Job) isDirectory(path copywork.Path) bool {
	return j.paths.directories == nil || runner.Leading(j.paths.directories)(path)
}

// findBlocker reports whether j has to wait for another job. It remembers the latest such job, which is likely to
// end last. So in a long line of works on one path, each work makes this search only once.
func (s *Scheduler) findBlocker(j *Job) bool {
	j.paths.blocker = nil
	for _, other := range s.jobs {
		isLatest := j.paths.blocker == nil || other.seq > j.paths.blocker.seq
		if isLatest && j.comesAfter(other) && j.overlaps(other) {
			j.paths.blocker = other
			j.paths.blockerTargets = other.paths.targets
		}
	}
	return j.paths.blocker != nil
}

// stillBlocked reports whether j has to wait for the same job as before, and forgets that job if not. It is called
// for every waiting job at every event, so it compares paths again only if the blocker's targets have changed.
func (j *Job) stillBlocked() bool {
	blocker := j.paths.blocker
	if blocker == nil {
		return false
	}
	if j.comesAfter(blocker) {
		if slices.Equal(j.paths.blockerTargets, blocker.paths.targets) || j.overlaps(blocker) {
			j.paths.blockerTargets = blocker.paths.targets
			return true
		}
	}
	j.paths = pathUse{} // the blocker may have changed the directories that j saw
	return false
}

// comesAfter reports whether j must wait for other if their paths overlap.
func (j *Job) comesAfter(other *Job) bool {
	if other == j || other.phase == reporting || other.SandboxKey() != j.SandboxKey() {
		return false
	}
	if !excludeEachOther(j.operation.Fence, other.operation.Fence) {
		return false
	}
	if other.paths.fenced {
		return true
	}
	isEarlier := other.seq != 0 && other.seq <= j.seq
	if !isEarlier || other.input != link.InputReady {
		return false
	}
	// A read need not wait while an upload is being unpacked outside the fence.
	return j.operation.Fence == op.Exclusive || other.phase == waiting
}

func excludeEachOther(a, b op.Fence) bool {
	if a == op.Unfenced || b == op.Unfenced {
		return false
	}
	return a == op.Exclusive || b == op.Exclusive
}

// overlaps reports whether either job can see or change one of the other's targets.
func (j *Job) overlaps(other *Job) bool {
	if other.isUnresolved() {
		return true
	}
	if j.isUnresolved() {
		return other.operation.Fence == op.Exclusive
	}
	otherTargets := other.paths.targets
	if otherTargets == nil {
		otherTargets = other.targets(j.isDirectory)
	}
	for _, ours := range j.targets(j.isDirectory) {
		for _, theirs := range otherTargets {
			if j.reaches(ours, theirs) || other.reaches(theirs, ours) {
				return true
			}
		}
	}
	return false
}

// reaches reports whether j, working at its own target, can see or change path.
func (j *Job) reaches(target, path copywork.Path) bool {
	if !target.Contains(path) {
		return false
	}
	depth, shallow := runner.Depth(j.work.Request)
	return !shallow || len(path.Names())-len(target.Names()) <= depth
}
