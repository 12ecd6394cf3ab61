package sched

import (
	"example.com/sluice/agent/internal/source"
	"example.com/sluice/internal/link"
)

// maxCleanups is how many canceled works of one sandbox clean up at once.
const maxCleanups = 4

// next returns the job to start or resume now, or nil.
func (s *Scheduler) next() *Job {
	// After a stop, a job may have a journaled plan, which only the agent's next start may carry out.
	if s.closed || s.ctx.Err() != nil {
		return nil
	}
	l := s.measure()
	for {
		j := s.best(l)
		if j == nil || j.phase == resuming || j.abortCause != nil {
			return j
		}
		// The search for a conflict looks at every job, so it is made only for the job that would start.
		// A job that has a blocker is passed over by the next call of best.
		if !s.findBlocker(j) {
			return j
		}
	}
}

// load is a summary of all jobs at one moment. Its maps are keyed by [Job.SandboxKey].
type load struct {
	// slotsInUse counts the runs in the pool for file operations.
	slotsInUse int
	// slotsIn counts each sandbox's part of slotsInUse, except for unfinished uploads, which hold nobody up.
	slotsIn map[string]int
	// uploads counts the runs whose input is still arriving, and cleanups those that only clean up and report.
	uploads, commands, cleanups       int
	uploadsIn, commandsIn, cleanupsIn map[string]int

	// Each of these is a running job of that kind, or nil.
	quarantinedRunning, inHeadStart *Job
	// firstStaged has the earliest of each sandbox's unfinished staged works.
	firstStaged map[string]*Job
	// binding and recovering list the jobs in those phases.
	binding, recovering []*Job
}

func (s *Scheduler) measure() load {
	l := load{
		slotsIn:     map[string]int{},
		uploadsIn:   map[string]int{},
		commandsIn:  map[string]int{},
		cleanupsIn:  map[string]int{},
		firstStaged: map[string]*Job{},
	}
	for _, j := range s.jobs {
		if j.staged && j.phase != reporting {
			sandbox := j.SandboxKey()
			if first := l.firstStaged[sandbox]; first == nil || j.seq < first.seq {
				l.firstStaged[sandbox] = j
			}
		}
		switch j.phase {
		case binding:
			l.binding = append(l.binding, j)
		case recovering:
			l.recovering = append(l.recovering, j)
		case running:
			l.countRunning(j)
		}
	}
	return l
}

func (l *load) countRunning(j *Job) {
	if j.quarantined {
		l.quarantinedRunning = j
	}
	if j.inHeadStart {
		l.inHeadStart = j
	}
	switch sandbox := j.SandboxKey(); {
	case j.cleanupOnly:
		l.cleanups++
		l.cleanupsIn[sandbox]++
	case j.inCommandPool():
		l.commands++
		l.commandsIn[sandbox]++
	case j.input == link.InputReady:
		l.slotsInUse++
		l.slotsIn[sandbox]++
	default:
		l.slotsInUse++
		l.uploads++
		l.uploadsIn[sandbox]++
	}
}

// best returns the job that should go first among those that are not known to have to wait, or nil.
func (s *Scheduler) best(l load) *Job {
	var best *Job
	for _, j := range s.jobs {
		if j.phase == waiting && j.abortCause == nil && j.operation.Attachable && j.offered && !s.hasSlot(j, l) {
			j.abort(s.errTooManyCommands(j, l))
		}
		var ready bool
		switch {
		case j.phase == resuming:
			ready = s.hasSlot(j, l)
		case j.phase != waiting:
			continue
		case j.abortCause == nil:
			ready = !j.stillBlocked() && s.hasSlot(j, l) && l.mayStart(j)
		case s.mayCleanUp(j, l):
			return j // it only cleans up and reports, so it needs neither a slot nor its turn
		}
		if ready && (best == nil || l.prefers(j, best)) {
			best = j
		}
	}
	return best
}

func (s *Scheduler) mayCleanUp(j *Job, l load) bool {
	return l.cleanups < max(s.limits.Slots, 2*maxCleanups) && l.cleanupsIn[j.SandboxKey()] < maxCleanups
}

// prefers reports whether j should go before other, when both are ready.
func (l load) prefers(j, other *Job) bool {
	if j.phase != other.phase {
		return j.phase == resuming
	}
	if j.quarantined != other.quarantined {
		return j.quarantined
	}
	if ours, theirs := l.slotsIn[j.SandboxKey()], l.slotsIn[other.SandboxKey()]; ours != theirs {
		return ours < theirs
	}
	return j.seq < other.seq
}

// mayStart applies every rule except those on slots and on paths.
func (l load) mayStart(j *Job) bool { return j.offered && !j.lacksInput() && l.heldUpBy(j) == nil }

// heldUpBy returns a job that keeps j from starting whatever their paths are, or nil. That is a quarantined job, or one
// that holds up j's whole sandbox.
func (l load) heldUpBy(j *Job) *Job {
	if l.inHeadStart != nil {
		return l.inHeadStart
	}
	if j.quarantined && l.quarantinedRunning != nil {
		return l.quarantinedRunning
	}
	if first := l.firstStaged[j.SandboxKey()]; first != nil && first.seq < j.seq {
		return first
	}
	for _, unbound := range l.binding {
		if unbound.seq < j.seq && j.mayShareSandbox(unbound) {
			return unbound
		}
	}
	for _, other := range l.recovering {
		if other.SandboxKey() == j.SandboxKey() {
			return other
		}
	}
	return nil
}

// mayShareSandbox reports whether a job that is still being bound can turn out to be for j's sandbox.
func (j *Job) mayShareSandbox(unbound *Job) bool {
	id := j.work.Incarnation
	if unbound.work.Sandbox == j.work.Sandbox || source.NamesByID(unbound.work.Sandbox, id) {
		return true
	}
	if source.NamesSamePod(unbound.work.Sandbox, j.work.Sandbox, id) {
		return true
	}
	// If j names its container by id, then any name may turn out to be that container's.
	return unbound.staged && source.NamesByID(j.work.Sandbox, id)
}

// hasSlot reports whether j's pool has a slot that j may take.
func (s *Scheduler) hasSlot(j *Job, l load) bool {
	quarter := s.limits.Slots / 4
	unreserved := s.limits.Slots - quarter // the last quarter is kept for idle sandboxes
	sandbox := j.SandboxKey()
	switch {
	case j.inCommandPool():
		return l.commands < s.limits.Commands && l.commandsIn[sandbox] < s.limits.SandboxCommands
	case j.input == link.InputFlowing && j.phase != resuming:
		withinShare := l.uploads < quarter && l.uploadsIn[sandbox] < (quarter+1)/2
		return withinShare && l.slotsInUse < unreserved
	case l.slotsIn[sandbox] > 0:
		return l.slotsInUse < unreserved
	}
	return l.slotsInUse < s.limits.Slots
}
