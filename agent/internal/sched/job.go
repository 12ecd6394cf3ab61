package sched

import (
	"cmp"
	"context"
	"time"

	"example.com/sluice/agent/internal/progress"
	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/op"
)

// Job is a work that the scheduler knows. The scheduler's lock guards its fields.
type Job struct {
	// These fields do not change once the work is bound to an incarnation.
	work        copywork.Work
	operation   *op.Operation
	sharedKey   string // empty unless the sandbox has several names
	quarantined bool
	requestSize int
	// inline is the work's input, if that came with the offer and is kept in memory.
	inline *blob.Sealed

	// These fields repeat the hub's latest offer. seq, the place in the hub's order, is 0 before the first offer.
	seq       int64
	input     link.Input
	bundle    link.Bundle
	staged    bool
	skipGrace bool
	// offered says that the current link has offered the work, so that seq is up to date.
	offered bool
	// acknowledge answers the latest offer. It must not be called before the work is in the queue.
	acknowledge func(copywork.Work)
	// ackTimer calls acknowledge for a newly bound work: at once, or after ackDelay if the work is on the fast path.
	ackTimer *time.Timer
	// fastPath says that the queue has already counted the next run. See [IsFastPath].
	fastPath bool
	// started says that the job is a process that has started. background is closed when inBackground is set.
	started, inBackground bool
	background            chan struct{}

	phase phase
	// finished is closed when the phase becomes reporting.
	finished chan struct{}
	paths    pathUse
	// resolution is set once a run has followed the request's links.
	resolution *runner.Resolution
	// abortCause, if set, is why the work must end without taking effect.
	abortCause error
	// cancel ends the context of the latest run.
	cancel context.CancelCauseFunc
	// cleanupOnly says that the latest run began after the abort, so it only cleans up and reports.
	cleanupOnly bool
	inHeadStart bool
	// stageInFence is set once a run has asked for it. See [runner.Again].
	stageInFence bool
	// resumed is closed when a run that has yielded gets a slot again.
	resumed chan struct{}
	// retryPolicy is used by one run at a time, without the lock.
	retryPolicy *runner.Backoff
	// progress needs no lock either.
	progress progress.Tracker
}

// phase is where a job is in its life. A new work goes from binding through waiting and running to reporting.
type phase int

const (
	waiting     phase = iota // for its input, for earlier work, or for a slot
	binding                  // being bound to an incarnation and committed to the queue
	recovering               // being finished by the agent, because it had committed before the last stop
	backingOff               // waiting out the delay before its next run
	running                  // in a run, with a slot
	yielded                  // in a run that has given up its slot to wait for something
	resuming                 // in a run that has finished waiting, and needs a slot again
	unjournaled              // ended, and has no slot, but keeps its paths until its receipt is safe
	reporting                // ended, but the hub does not have the report yet
)

// IsFastPath reports whether an offered work is likely to start and end at once: all of its input is there, its
// caller is waiting, and it is not a command. The fast path saves two commits. The queue counts the first run as it
// accepts the work, and a report that comes in time replaces the acknowledgement.
func IsFastPath(offer link.Offer) bool {
	return offer.Input == link.InputReady && !offer.Staged && op.Of(offer.Work.Request.Kind).Pool != op.CommandPool
}

// SandboxKey returns a string that is the same for all the works of one sandbox, once they are bound.
// A container or a pod has several names but one incarnation, so the key is that incarnation. A folder has one name,
// but an earlier agent may have written its incarnation differently, so the key is the name.
func (j *Job) SandboxKey() string { return cmp.Or(j.sharedKey, j.work.Sandbox) }

// Progress returns the record of what the job's binding or its run waits for.
func (j *Job) Progress() *progress.Tracker { return &j.progress }

func (j *Job) setWork(work copywork.Work) {
	j.work = work
	j.operation = op.Of(work.Request.Kind)
	if source.HasSeveralNames(work.Incarnation) {
		j.sharedKey = work.Incarnation
	}
}

// mayAcknowledge holds back the acknowledgement of a process until it has started.
func (j *Job) mayAcknowledge() bool { return !j.operation.Attachable || j.started }

// lacksInput reports whether the hub has too little of the job's input for a run to start.
func (j *Job) lacksInput() bool {
	needsWholeInput := j.stageInFence || j.quarantined
	return j.input == link.InputWaiting || needsWholeInput && j.input != link.InputReady
}

func (j *Job) inCommandPool() bool { return j.operation.Pool == op.CommandPool }

// abort ends the job's current run, and makes any later run only clean up and report.
func (j *Job) abort(cause error) {
	j.abortCause = cause
	if j.cancel != nil {
		j.cancel(cause)
	}
}

// advance changes the job's phase only if it is still from. A job ends midway if the runner abandons its run.
func (j *Job) advance(from, to phase) {
	if j.phase == from {
		j.phase = to
	}
}

// fireNow makes a timer that is still pending fire at once. The timer may be nil.
func fireNow(timer *time.Timer) {
	if timer != nil && timer.Stop() {
		timer.Reset(0)
	}
}
