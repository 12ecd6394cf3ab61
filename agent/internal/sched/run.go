package sched

import (
	"context"
	"time"

	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link"
)

// Run is one run of a job. Its fields hold what was true as the run started. It implements [runner.Turn].
type Run struct {
	Job  *Job
	Work copywork.Work
	// Inline is the work's input, if that came with the offer and was kept.
	Inline *blob.Sealed
	// Bundle is set if the work's input is a bundle that may be cached.
	Bundle link.Bundle
	// Staged says that the hub has told the caller that the work is staged, so the caller is not waiting.
	Staged bool
	// FastPath says that the queue counted this run as it accepted the work.
	FastPath bool
	// StageInFence says that an earlier run asked for it. See [runner.Again].
	StageInFence bool
	// Resolution is set if an earlier run has followed the request's links.
	Resolution *runner.Resolution
	// RetryPolicy is shared by all the runs of the job.
	RetryPolicy *runner.Backoff

	scheduler *Scheduler
	ackTimer  *time.Timer
}

func (s *Scheduler) newRun(j *Job) *Run {
	return &Run{
		Job:          j,
		Work:         j.work,
		Inline:       j.inline,
		Bundle:       j.bundle,
		Staged:       j.staged,
		FastPath:     j.fastPath,
		StageInFence: j.stageInFence,
		Resolution:   j.resolution,
		RetryPolicy:  j.retryPolicy,
		scheduler:    s,
		ackTimer:     j.ackTimer,
	}
}

// AcknowledgeNow sends the work's acknowledgement at once, if the fast path has put it off.
func (r *Run) AcknowledgeNow() { fireNow(r.ackTimer) }

// Started implements [runner.Turn].
func (r *Run) Started() {
	s, j := r.scheduler, r.Job
	s.mu.Lock()
	j.started = true
	acknowledge := j.acknowledge
	s.mu.Unlock()
	if acknowledge != nil {
		acknowledge(r.Work)
	}
}

// SkipsGrace implements [runner.Turn].
func (r *Run) SkipsGrace() bool {
	r.scheduler.mu.Lock()
	defer r.scheduler.mu.Unlock()
	return r.Job.skipGrace
}

// Background implements [runner.Turn].
func (r *Run) Background() <-chan struct{} { return r.Job.background }

// Resolved implements [runner.Turn].
func (r *Run) Resolved(resolution *runner.Resolution) (free bool) {
	s, j := r.scheduler, r.Job
	s.change(func() {
		j.resolution = resolution
		free = !s.findBlocker(j)
		j.paths.fenced = free && j.startsInFence()
		for _, other := range s.jobs {
			if other.paths.blocker == j {
				other.paths.blocker = nil // the job may have been waiting only because j's paths were unknown
			}
		}
	})
	return free
}

// Locate implements [runner.Turn].
func (r *Run) Locate(directories []copywork.Path) (free bool) {
	r.scheduler.mu.Lock()
	defer r.scheduler.mu.Unlock()
	j := r.Job
	j.paths.directories = directories
	if r.scheduler.findBlocker(j) {
		return false
	}
	j.paths.targets = j.targets(j.isDirectory)
	return true
}

// EnteringFence implements [runner.Turn].
func (r *Run) EnteringFence(target copywork.Path) {
	r.scheduler.mu.Lock()
	defer r.scheduler.mu.Unlock()
	r.Job.paths.fenced = true
	r.Job.paths.targets = []copywork.Path{target}
}

// Yield implements [runner.Turn].
func (r *Run) Yield(ctx context.Context, wait func() error) (bool, error) {
	s, j := r.scheduler, r.Job
	resumed := make(chan struct{})
	var allowed bool
	s.change(func() {
		allowed = j.phase == running && s.mayYield(j)
		if allowed {
			j.phase = yielded
			j.resumed = resumed
		}
	})
	if !allowed {
		return false, nil
	}
	err := wait()
	s.change(func() { j.advance(yielded, resuming) })
	select {
	case <-resumed:
	case <-ctx.Done():
		s.change(func() { j.advance(resuming, running) }) // cleaning up does not wait for a slot
	}
	return true, err
}

// mayYield reports whether one more run in j's sandbox may wait with its files open.
func (s *Scheduler) mayYield(j *Job) bool {
	var total, inSandbox int
	for _, other := range s.jobs {
		if other.phase != yielded && other.phase != resuming {
			continue
		}
		total++
		if other.SandboxKey() == j.SandboxKey() {
			inSandbox++
		}
	}
	return total < s.limits.Slots && inSandbox < max(s.limits.Slots/4, 1)
}
