package sched

import (
	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
)

// Describe returns the status of each of the works that the scheduler holds, and leaves out the other ids.
func (s *Scheduler) Describe(ids []string) (statuses []link.WorkStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.measure()
	for _, id := range ids {
		if j := s.jobs[id]; j != nil {
			statuses = append(statuses, link.WorkStatus{ID: id, Received: j.progress.Received(), WaitingFor: s.waitOf(j, l)})
		}
	}
	return statuses
}

// waitOf returns what keeps a job from going on, or the zero Wait.
func (s *Scheduler) waitOf(j *Job, l load) copywork.Wait {
	switch j.phase {
	case waiting:
		return s.waitToStart(j, l)
	case resuming:
		return copywork.Wait{Reason: copywork.WaitSlot}
	case unjournaled, reporting:
		return copywork.Wait{}
	case backingOff:
		if blocker := j.paths.blocker; blocker != nil && j.comesAfter(blocker) {
			return waitFor(blocker)
		}
	}
	return j.progress.WaitingFor()
}

// waitToStart returns the first of the things for which a job that has no run waits. It does not search for a conflict
// on paths, which would take time under the lock. The scheduler does that once nothing else holds the job up.
func (s *Scheduler) waitToStart(j *Job, l load) copywork.Wait {
	switch {
	case j.abortCause != nil:
		return copywork.Wait{Reason: copywork.WaitSlot} // Only the limit on cleanups delays such a job.
	case !j.offered:
		return copywork.Wait{Reason: copywork.WaitLink}
	case j.lacksInput():
		return copywork.Wait{Reason: copywork.WaitCaller}
	}
	if other := l.heldUpBy(j); other != nil {
		return waitFor(other)
	}
	if j.paths.blocker != nil {
		return waitFor(j.paths.blocker)
	}
	if !s.hasSlot(j, l) {
		return copywork.Wait{Reason: copywork.WaitSlot}
	}
	return copywork.Wait{}
}

func waitFor(other *Job) copywork.Wait {
	return copywork.Wait{Reason: copywork.WaitWork, Work: other.work.ID}
}
