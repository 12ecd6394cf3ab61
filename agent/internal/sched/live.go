package sched

import (
	"cmp"
	"context"
	"slices"

	"example.com/sluice/agent/internal/progress"
	"example.com/sluice/copywork"
)

// AwaitStaged waits until the works that hold up a whole sandbox at this moment have ended: those that are staged, and
// those that a crash left half published. It orders a live read, which is not a job, after its caller's own writes.
func (s *Scheduler) AwaitStaged(ctx context.Context, read copywork.Work, tracker *progress.Tracker) error {
	defer tracker.EndWaitForWork()
	for _, other := range s.holdingUp(read) {
		tracker.BeginWaitForWork(other.work)
		select {
		case <-other.finished:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// earlierJob is what a live read may use of a job without the scheduler's lock.
type earlierJob struct {
	work     string
	seq      int64
	finished chan struct{}
}

// holdingUp returns the jobs for which a read must wait, in the order in which they run.
func (s *Scheduler) holdingUp(read copywork.Work) (earlier []earlierJob) {
	var reader Job
	reader.setWork(read)
	sandbox := reader.SandboxKey()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range s.jobs {
		holdsUp := j.phase == recovering || j.staged && j.phase != reporting
		if holdsUp && j.SandboxKey() == sandbox {
			earlier = append(earlier, earlierJob{work: j.work.ID, seq: j.seq, finished: j.finished})
		}
	}
	slices.SortFunc(earlier, func(a, b earlierJob) int { return cmp.Compare(a.seq, b.seq) })
	return earlier
}
