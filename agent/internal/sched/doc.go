// Package sched decides which of an agent's accepted works runs when. It does no I/O and runs nothing itself: the
// agent reports events to a [Scheduler], and the scheduler calls the agent back for each [Run] that may start.
//
// Start reading at scheduler.go, which has the events. job.go has the phases of a job, pick.go chooses the next job,
// conflict.go orders the jobs that use the same paths, and run.go is what a running job may ask for.
// status.go says what a job waits for.
//
// # Order
//
//   - A work waits for every staged work of its sandbox that the hub put before it.
//   - A work waits for earlier work that is still being bound to an incarnation, if that work may turn out to be for
//     the same sandbox.
//   - A work waits for all work in its sandbox that a crash left half published.
//   - A work waits for earlier work on the same paths.
//   - A work that follows links waits for every earlier change of its sandbox, and later work waits until it has read
//     its links. After that it is a work on the paths to which they led.
//   - A live read is not a job. It waits only for the staged and half-published work of its sandbox; see live.go.
//
// # Slots
//
//   - A work takes a slot only once it has bytes to move.
//   - Uploads that are not yet whole share a quarter of the slots, and one sandbox gets half of that quarter.
//   - The last quarter is kept for sandboxes that have nothing running except unfinished uploads.
//   - Among the works that may start, the one whose sandbox has the fewest running goes first.
//   - A work that is backing off before a retry keeps its place in the order, but not its slot.
//   - A work that has ended keeps its paths, but not its slot, until its receipt is in the queue or on the hub.
//   - A run that has to wait midway yields its slot. Its files stay open, so there are at most as many such runs as
//     slots, and at most a quarter of that number in one sandbox.
//   - Commands mostly wait, so they have a pool of their own, with a limit for the host and one for each sandbox. An
//     exec waits for a slot there. A process that finds none fails as busy.
//
// # Quarantine
//
// A work that was running at several crashes of the agent is quarantined. Quarantined works go first, one at a time,
// and only once all their input has reached the hub. Nothing else starts during the first [HeadStart] of such a run.
// So if the work kills the agent again, the crash is not counted against other works.
package sched
