package sched

import (
	"context"
	"sync"
	"time"

	"example.com/sluice/agent/internal/progress"
	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
)

const (
	// HeadStart is the longest that a quarantined work keeps other work from starting.
	HeadStart = 2 * time.Second
	// ackDelay is how long the acknowledgement of a work on the fast path is put off, in the hope of a report.
	ackDelay = 200 * time.Millisecond
	// maxInlineInputs bounds the inline inputs that are kept in memory. A run whose input was not kept reads it from
	// the hub, which has every input until its work has ended.
	maxInlineInputs = 256
)

// ErrCanceled ends a work that the hub has canceled or no longer offers.
var ErrCanceled = copywork.Errorf(copywork.Canceled, "the work was canceled before it changed anything")

// Scheduler holds an agent's open works, from their offer until the hub has their report.
// It is safe for concurrent use.
type Scheduler struct {
	ctx    context.Context
	limits Limits
	launch func(context.Context, *Run)

	// mu is never held across I/O.
	mu     sync.Mutex
	jobs   map[string]*Job // by work id
	closed bool
	// requestBytes adds up the jobs' request sizes for each sandbox name, and totalRequestBytes for all of them.
	requestBytes      map[string]int
	totalRequestBytes int
}

// New returns a scheduler that calls launch for each run, with a context that is derived from ctx. launch is called
// under the scheduler's lock, so it must start a goroutine and return. That goroutine ends the run by calling
// [Scheduler.Finish] or [Scheduler.Postpone].
func New(ctx context.Context, limits Limits, launch func(context.Context, *Run)) *Scheduler {
	return &Scheduler{ctx: ctx, limits: limits, launch: launch, jobs: map[string]*Job{}, requestBytes: map[string]int{}}
}

// change calls edit under the lock, and then starts or resumes every job that can now run.
func (s *Scheduler) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	for j := s.next(); j != nil; j = s.next() {
		if j.phase == resuming {
			j.phase = running
			close(j.resumed)
		} else {
			s.start(j)
		}
	}
}

func (s *Scheduler) start(j *Job) {
	ctx, cancel := context.WithCancelCause(s.ctx)
	j.cancel = cancel
	j.phase = running
	j.progress.EndAllWaits()
	j.cleanupOnly = j.abortCause != nil
	j.paths = pathUse{fenced: !j.cleanupOnly && !j.isUnresolved() && j.startsInFence()}
	if j.cleanupOnly {
		cancel(j.abortCause)
	} else if j.quarantined {
		j.inHeadStart = true
		time.AfterFunc(HeadStart, func() {
			s.change(func() { j.inHeadStart = false })
		})
	}
	s.launch(ctx, s.newRun(j))
}

// AddOffered adds a work that the hub has just offered. The work cannot run before [Scheduler.Update] has given it
// its place in the order and [Scheduler.Bound] has been called.
func (s *Scheduler) AddOffered(offer link.Offer) *Job {
	return s.add(&Job{work: offer.Work, phase: binding, fastPath: IsFastPath(offer), inline: offer.Inline})
}

// AddQueued adds a work that the agent found in its queue as it started. The work runs once the hub offers it again.
// resolution is nil unless the queue has one for the work.
func (s *Scheduler) AddQueued(work copywork.Work, resolution *runner.Resolution, quarantined bool) {
	s.add(&Job{work: work, resolution: resolution, phase: waiting, quarantined: quarantined})
}

// AddRecovering adds a work that had committed or ended before the agent stopped. The scheduler never starts it.
// The caller completes the work, and no other work starts in its sandbox until the caller calls [Scheduler.Finish].
func (s *Scheduler) AddRecovering(work copywork.Work) *Job {
	return s.add(&Job{work: work, phase: recovering})
}

// AddAdopted adds a process that had started before the agent stopped. It counts as running at once, whatever the
// limits. The caller supervises it under the returned context, and ends the run as for any other.
func (s *Scheduler) AddAdopted(work copywork.Work) (context.Context, *Run) {
	ctx, cancel := context.WithCancelCause(s.ctx)
	j := s.add(&Job{work: work, phase: running, started: true, cancel: cancel})
	s.mu.Lock()
	defer s.mu.Unlock()
	return ctx, s.newRun(j)
}

func (s *Scheduler) add(j *Job) *Job {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.jobs) >= maxInlineInputs {
		j.inline = nil
	}
	if j.inline != nil {
		j.progress.SetReceived(j.inline.Size)
	}
	j.setWork(j.work)
	j.finished = make(chan struct{})
	j.background = make(chan struct{})
	j.retryPolicy = new(runner.Backoff)
	j.requestSize = requestSize(j.work.Request)
	s.jobs[j.work.ID] = j
	s.requestBytes[j.work.Sandbox] += j.requestSize
	s.totalRequestBytes += j.requestSize
	return j
}

// State is what the scheduler knows of a work.
type State int

const (
	// Unknown work was never added, or has been removed.
	Unknown State = iota
	// Active work has not ended yet.
	Active
	// Ended work is only waiting for its report to reach the hub.
	Ended
)

// Lookup returns the state of the work with this id, and the number of works that the scheduler holds.
func (s *Scheduler) Lookup(id string) (state State, open int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch j := s.jobs[id]; {
	case j == nil:
		state = Unknown
	case j.phase == unjournaled, j.phase == reporting:
		state = Ended
	default:
		state = Active
	}
	return state, len(s.jobs)
}

// Count returns how many works the scheduler holds, and how many of them have a slot.
func (s *Scheduler) Count() (open, withSlot int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range s.jobs {
		if j.phase == running {
			withSlot++
		}
	}
	return len(s.jobs), withSlot
}

// Update records what the hub's latest offer says of a work. It calls acknowledge at once if the work is already in
// the queue, and otherwise leaves that to [Scheduler.Bound]. For a process, it is left to [Run.Started].
func (s *Scheduler) Update(offer link.Offer, acknowledge func(copywork.Work)) {
	var queued *copywork.Work
	s.change(func() {
		j := s.jobs[offer.Work.ID]
		if j == nil {
			return
		}
		j.seq = offer.Seq
		j.input = offer.Input
		j.bundle = offer.Bundle
		j.staged = offer.Staged
		j.skipGrace = offer.SkipGrace
		j.offered = true
		j.acknowledge = acknowledge
		if offer.Cancel {
			j.abort(ErrCanceled)
		}
		if offer.Background && !j.inBackground {
			j.inBackground = true
			close(j.background)
		}
		if j.phase != binding && j.mayAcknowledge() {
			queued = new(j.work)
		}
	})
	if queued != nil {
		acknowledge(*queued)
	}
}

// Bound lets a job run and has its offer acknowledged. work has its incarnation, and is in the queue.
func (s *Scheduler) Bound(j *Job, work copywork.Work) {
	s.change(func() {
		j.setWork(work)
		j.phase = waiting
		if !j.mayAcknowledge() {
			return
		}
		var delay time.Duration
		if j.fastPath {
			delay = ackDelay
		}
		acknowledge := j.acknowledge // the timer runs without the lock
		j.ackTimer = time.AfterFunc(delay, func() { acknowledge(work) })
	})
}

// Postpone ends a job's run and frees its slot. The job keeps its place in the order, and runs again after a delay.
func (s *Scheduler) Postpone(j *Job, rerun runner.Again) {
	s.change(func() {
		j.cancel(nil)
		fireNow(j.ackTimer)
		j.phase = backingOff
		j.progress.EndWait(progress.Link)
		if source.Unreachable(rerun.Cause) {
			j.progress.BeginWait(progress.Engine)
		}
		j.fastPath = false
		j.paths.fenced = false
		j.paths.targets = nil
		j.stageInFence = j.stageInFence || rerun.StageInFence
		time.AfterFunc(rerun.After, func() {
			s.change(func() { j.phase = waiting })
		})
	})
}

// FreeSlot frees the slot of a job whose work has ended. Later work on the same paths still waits for
// [Scheduler.Finish].
func (s *Scheduler) FreeSlot(j *Job) {
	s.change(func() { j.phase = unjournaled })
}

// Finish says that a job's work has ended. It frees the job's slot and its place in the order.
func (s *Scheduler) Finish(j *Job) {
	s.change(func() {
		if j.phase != reporting {
			close(j.finished)
		}
		j.phase = reporting
		if j.cancel != nil {
			j.cancel(nil)
		}
	})
}

// Remove forgets a finished work, once the hub has its report.
func (s *Scheduler) Remove(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	j := s.jobs[id]
	if j == nil {
		return
	}
	if j.fastPath && j.ackTimer != nil {
		j.ackTimer.Stop() // the report has replaced the acknowledgement
	}
	delete(s.jobs, id)
	s.totalRequestBytes -= j.requestSize
	s.requestBytes[j.work.Sandbox] -= j.requestSize
	if s.requestBytes[j.work.Sandbox] == 0 {
		delete(s.requestBytes, j.work.Sandbox)
	}
}

// LinkLost keeps each waiting work from starting until a new link has offered it, and so stated its place again.
func (s *Scheduler) LinkLost() {
	s.change(func() {
		for _, j := range s.jobs {
			j.offered = false
		}
	})
}

// CancelUnoffered cancels the works that the current link has not offered. It is called once the hub has offered
// all of its open work, so the hub has given up the rest.
func (s *Scheduler) CancelUnoffered() {
	s.change(func() {
		for _, j := range s.jobs {
			if !j.offered {
				j.abort(ErrCanceled)
			}
		}
	})
}

// Close keeps any more jobs from starting or resuming. It does not end the runs that are under way.
func (s *Scheduler) Close() {
	s.change(func() { s.closed = true })
}
