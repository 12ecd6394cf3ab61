package agent

import (
	"cmp"
	"math"
	"slices"

	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
)

// load is what the running jobs take up.
type load struct {
	total, flowing, commands, tidying int
	suspect, alone                    bool
	// bySandbox leaves out unfinished uploads, which hold nobody up.
	bySandbox map[string]int
	// These count each sandbox's part of flowing, commands and tidying.
	flowingIn, commandsIn, tidyingIn map[string]int
	// firstStaged is the lowest seq of each sandbox's unfinished staged work.
	firstStaged map[string]int64
	// unbound and halfDone are the jobs that are binding and recovering.
	unbound, halfDone []*job
}

func (b *board) measure() load {
	l := load{
		bySandbox: map[string]int{}, firstStaged: map[string]int64{},
		flowingIn: map[string]int{}, commandsIn: map[string]int{}, tidyingIn: map[string]int{},
	}
	for _, j := range b.jobs {
		sandbox := j.sandbox()
		if j.staged && j.phase != reporting {
			l.firstStaged[sandbox] = min(j.seq, cmp.Or(l.firstStaged[sandbox], math.MaxInt64))
		}
		switch j.phase {
		case binding:
			l.unbound = append(l.unbound, j)
		case recovering:
			l.halfDone = append(l.halfDone, j)
		}
		if j.phase != running {
			continue
		}
		l.suspect, l.alone = l.suspect || j.suspect, l.alone || j.alone
		switch {
		case j.tidying:
			l.tidying++
			l.tidyingIn[sandbox]++
		case j.isCommand():
			l.commands++
			l.commandsIn[sandbox]++
		case j.input == link.InputReady:
			l.total++
			l.bySandbox[sandbox]++
		default:
			l.total++
			l.flowing++
			l.flowingIn[sandbox]++
		}
	}
	return l
}

// maxTidying is how many canceled works of one sandbox tidy up at once.
const maxTidying = 4

// next returns the job to start or resume now, or nil.
func (b *board) next() *job {
	// After a stop, a job may have a plan that only the next start must carry out.
	if b.closed || b.ctx.Err() != nil {
		return nil
	}
	l := b.measure()
	for {
		// The search for overlapping work looks at every job, so it is made only for the one that would start.
		j := b.best(l)
		if j == nil || j.phase == resuming || j.abort != nil || !b.findBlocker(j) {
			return j
		}
	}
}

func (b *board) best(l load) (best *job) {
	for _, j := range b.jobs {
		var ready bool
		switch {
		case j.phase == resuming:
			ready = b.hasSlot(j, l)
		case j.phase != waiting:
		case j.abort == nil:
			ready = !j.stillBlocked() && b.hasSlot(j, l) && l.mayStart(j)
		case l.tidying < max(b.slots, 2*maxTidying) && l.tidyingIn[j.sandbox()] < maxTidying:
			return j // it only tidies up and reports
		}
		if ready && (best == nil || l.prefers(j, best)) {
			best = j
		}
	}
	return best
}

func (l load) prefers(j, other *job) bool {
	if j.phase != other.phase {
		return j.phase == resuming
	}
	if j.suspect != other.suspect {
		return j.suspect
	}
	return cmp.Or(cmp.Compare(l.bySandbox[j.sandbox()], l.bySandbox[other.sandbox()]), cmp.Compare(j.seq, other.seq)) < 0
}

func (l load) mayStart(j *job) bool {
	first, ordered := l.firstStaged[j.sandbox()]
	switch {
	case !j.offered, j.input == link.InputWaiting, ordered && first < j.seq:
		return false
	case j.stageInFence && j.input != link.InputReady:
		return false
	case slices.ContainsFunc(l.unbound, func(early *job) bool { return early.seq < j.seq && j.mayShare(early) }),
		slices.ContainsFunc(l.halfDone, func(other *job) bool { return other.sandbox() == j.sandbox() }):
		return false
	case l.alone, j.suspect && (l.suspect || j.input != link.InputReady):
		return false
	}
	return true
}

func (b *board) hasSlot(j *job, l load) bool {
	quarter := b.slots / 4
	switch {
	case j.isCommand():
		return l.commands < b.slots-quarter || l.commands < b.slots && l.commandsIn[j.sandbox()] == 0
	case j.input == link.InputFlowing && j.phase != resuming:
		return l.flowing < quarter && l.flowingIn[j.sandbox()] < (quarter+1)/2 && l.total < b.slots-quarter
	case l.bySandbox[j.sandbox()] > 0:
		return l.total < b.slots-quarter
	}
	return l.total < b.slots
}

// sandbox is the same for all the works of one sandbox. A container has several names but one incarnation, its id.
// A folder has one name, but its incarnation may have been written differently by an earlier agent.
func (j *job) sandbox() string { return cmp.Or(j.container, j.work.Sandbox) }

// setWork gives a job its work, once that is bound to an incarnation.
func (j *job) setWork(work copywork.Work) {
	j.work = work
	if source.NamesByID(work.Incarnation, work.Incarnation) {
		j.container = work.Incarnation
	}
}

// mayShare reports whether early, which is still being bound, can turn out to be for
// j's sandbox.
func (j *job) mayShare(early *job) bool {
	id := j.work.Incarnation
	return early.work.Sandbox == j.work.Sandbox || source.NamesByID(early.work.Sandbox, id) || early.staged && source.NamesByID(j.work.Sandbox, id)
}
