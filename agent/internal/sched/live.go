package sched

import (
	"context"

	"example.com/sluice/copywork"
)

// AwaitStaged waits until the works that hold up a whole sandbox at this moment have ended: those that are staged, and
// those that a crash left half published. It orders a live read, which is not a job, after its caller's own writes.
func (s *Scheduler) AwaitStaged(ctx context.Context, read copywork.Work) error {
	for _, finished := range s.holdingUp(read) {
		select {
		case <-finished:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (s *Scheduler) holdingUp(read copywork.Work) (finished []chan struct{}) {
	var reader Job
	reader.setWork(read)
	sandbox := reader.SandboxKey()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range s.jobs {
		holdsUp := j.phase == recovering || j.staged && j.phase != reporting
		if holdsUp && j.SandboxKey() == sandbox {
			finished = append(finished, j.finished)
		}
	}
	return finished
}
