package agent

import (
	"context"
	"sync"
	"time"

	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link"
)

// board decides which accepted work runs when. Its rules:
//
//   - Work waits for every staged work of its sandbox that the hub put before it.
//   - Work waits for earlier work that is still being bound to what may be its sandbox,
//     and for all of its sandbox that a crash has left half published.
//   - Work waits for earlier work on the same paths; see order.go.
//   - Work that waits to be tried again keeps its place, but no slot.
//   - A run that has to wait midway gives up its slot. Its files stay open, so there are
//     at most as many such runs as slots, and a quarter of them in one sandbox.
//   - Work takes a slot only once it has bytes to move.
//   - Uploads that are not yet whole share a quarter of the slots, and one sandbox gets half of those.
//   - The last quarter is kept for sandboxes that have nothing else running, their
//     unfinished uploads aside.
//   - Of the rest, the sandbox with the fewest running goes first.
//   - Commands take no slot, since they mostly wait. As many run as there are slots.
//   - Suspects, which were running at several crashes, go first, one at a time and
//     with all their bytes at hand. Nothing else starts during a suspect's head
//     start. So a work that kills the agent takes no bystander with it.
type board struct {
	ctx    context.Context
	slots  int
	launch func(context.Context, *job)

	mu     sync.Mutex
	jobs   map[string]*job // until the hub has the report
	closed bool
	// requestBytes adds up the jobs' sizes, for each sandbox name and for all.
	requestBytes      map[string]int
	totalRequestBytes int
}

// headStart bounds how long a suspect holds other work up.
const headStart = 2 * time.Second

// job is a work on the board. work and suspect do not change once it is bound; the
// board's lock guards the rest.
type job struct {
	work    copywork.Work
	suspect bool
	// container is the id of its sandbox, if that is a container.
	container string

	seq     int64
	input   link.Input
	staged  bool
	offered bool  // on the current link, so its place in the order is known
	abort   error // why it must end without running
	cancel  context.CancelCauseFunc
	phase   phase
	alone   bool // during its head start
	// acknowledge answers the latest offer, and waits for the work to be bound.
	acknowledge func(copywork.Work)
	// brief says that the queue has counted its next run already; see brief. late
	// then acknowledges it, unless it has ended by that time.
	brief bool
	late  *time.Timer
	// inline is its input, if that came with the offer and is held.
	inline *blob.Sealed
	// size is about how much memory its request takes.
	size int

	// backoff belongs to the job's current run, and is not guarded by the lock.
	backoff *runner.Backoff
	// stageInFence is set once a run has asked for it; see [runner.Again].
	stageInFence bool
	// tidying says that it was started only to tidy up and report.
	tidying bool
	// resumed is closed when a run that has yielded gets a slot again.
	resumed chan struct{}
	claim
}

type phase int

const (
	waiting    phase = iota
	binding          // to an incarnation, and then to the queue
	recovering       // from a crash after it had committed
	resting          // until it is tried again
	running
	yielded  // midway through a run, without a slot
	resuming // until it has a slot to go on with its run
	reporting
)

var errCanceled = copywork.Errorf(copywork.Canceled, "the work was canceled before it changed anything")

func newBoard(ctx context.Context, slots int, launch func(context.Context, *job)) *board {
	return &board{ctx: ctx, slots: slots, launch: launch, jobs: map[string]*job{}, requestBytes: map[string]int{}}
}

// change runs edit under the lock, then starts whatever can now run.
func (b *board) change(edit func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	edit()
	for j := b.next(); j != nil; j = b.next() {
		if j.phase == resuming {
			j.phase = running
			close(j.resumed)
			continue
		}
		var ctx context.Context
		ctx, j.cancel = context.WithCancelCause(b.ctx)
		j.phase = running
		j.tidying = j.abort != nil
		j.claim = claim{fenced: !j.tidying && j.startsInFence()}
		if j.abort != nil {
			j.cancel(j.abort)
		} else if j.suspect {
			j.alone = true
			time.AfterFunc(headStart, func() { b.change(func() { j.alone = false }) })
		}
		b.launch(ctx, j)
	}
}

func (b *board) close() { b.change(func() { b.closed = true }) }

// add puts a job on the board. It runs once the hub has offered it.
func (b *board) add(j *job) {
	b.mu.Lock()
	defer b.mu.Unlock()
	j.setWork(j.work)
	j.backoff = new(runner.Backoff)
	j.size = requestSize(j.work.Request)
	b.jobs[j.work.ID] = j
	b.requestBytes[j.work.Sandbox] += j.size
	b.totalRequestBytes += j.size
}

// find returns a copy of the job with this id, or nil, and how many there are.
func (b *board) find(id string) (known *job, open int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if j := b.jobs[id]; j != nil {
		known = new(*j)
	}
	return known, len(b.jobs)
}

// update takes in how a work stands at the hub, and has the offer acknowledged once
// the work is in the queue.
func (b *board) update(o link.Offer, acknowledge func(copywork.Work)) {
	var bound *copywork.Work
	b.change(func() {
		j := b.jobs[o.Work.ID]
		if j == nil {
			return
		}
		j.seq, j.input, j.staged, j.offered, j.acknowledge = o.Seq, o.Input, o.Staged, true, acknowledge
		if o.Cancel {
			j.stop(errCanceled)
		}
		if j.phase != binding {
			bound = new(j.work)
		}
	})
	if bound != nil {
		acknowledge(*bound)
	}
}

// bound lets a job run, now that work is in the queue.
func (b *board) bound(j *job, work copywork.Work) {
	const patience = 200 * time.Millisecond
	b.change(func() {
		acknowledge, wait := j.acknowledge, time.Duration(0)
		if j.brief {
			wait = patience
		}
		j.setWork(work)
		j.phase = waiting
		j.late = time.AfterFunc(wait, func() { acknowledge(work) })
	})
}

// hurry acknowledges a job now, if that is still to do.
func (j *job) hurry() {
	if j.late != nil && j.late.Stop() {
		j.late.Reset(0)
	}
}

// postpone takes a job's slot away until it is to run again.
func (b *board) postpone(j *job, again runner.Again) {
	b.change(func() {
		j.cancel(nil)
		j.hurry()
		j.phase = resting
		j.brief = false
		j.fenced = false
		j.targets = nil
		j.stageInFence = j.stageInFence || again.StageInFence
		time.AfterFunc(again.After, func() { b.change(func() { j.phase = waiting }) })
	})
}

func (j *job) isCommand() bool { return j.work.Request.Kind == copywork.KindExec }

func (j *job) stop(why error) {
	j.abort = why
	if j.cancel != nil {
		j.cancel(why)
	}
}

// unlink forgets the order, which a new link will state again.
func (b *board) unlink() {
	b.change(func() {
		for _, j := range b.jobs {
			j.offered = false
		}
	})
}

// synced cancels what the hub no longer offers: it has given that work up.
func (b *board) synced() {
	b.change(func() {
		for _, j := range b.jobs {
			if !j.offered {
				j.stop(errCanceled)
			}
		}
	})
}

// ran frees a job's slot, and its place in the order.
func (b *board) ran(j *job) {
	b.change(func() {
		j.phase = reporting
		if j.cancel != nil {
			j.cancel(nil)
		}
	})
}

func (b *board) remove(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	j := b.jobs[id]
	if j == nil {
		return
	}
	if j.brief && j.late != nil {
		j.late.Stop()
	}
	delete(b.jobs, id)
	b.totalRequestBytes -= j.size
	b.requestBytes[j.work.Sandbox] -= j.size
	if b.requestBytes[j.work.Sandbox] == 0 {
		delete(b.requestBytes, j.work.Sandbox)
	}
}
