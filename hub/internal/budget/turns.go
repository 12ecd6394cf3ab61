package budget

import (
	"context"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"time"
)

const (
	// maxTurnLength ends the turn of a request that goes on, such as an upload or one that waits for a distant host.
	maxTurnLength = 10 * time.Millisecond
	// maxTurns is high enough that no request waits for a turn.
	maxTurns = 1024
	// contentionWindow is how long after an owner's last request the other owners still take turns.
	contentionWindow = 10 * time.Second
	// adaptEvery is how often the load is sampled.
	adaptEvery = 10 * time.Millisecond
)

// Turns keeps the requests of one owner from crowding out those of the others when processor time is short.
//
// The scheduler serves goroutines in the order in which they become ready. So a request would wait behind all the
// hundreds that another owner has under way. Instead, each owner has a number of turns, and its further requests wait
// here. That number shrinks to one for each core while the hub is overloaded, and grows while it is not. An owner who
// has the hub to itself needs no turns.
type Turns struct {
	isOverloaded func() bool

	mu sync.Mutex
	// perOwner is how many turns each owner has.
	perOwner float64
	adapted  time.Time
	// latestOwner made the latest request, at the time latestAt. The last request of any other owner came at otherOwnerAt.
	latestOwner            string
	latestAt, otherOwnerAt time.Time
	queues                 map[string]*turnQueue
}

// turnQueue exists for as long as its owner has a turn.
type turnQueue struct {
	taken   int
	waiting []chan struct{}
}

// NewTurns returns turns that follow the load of this process.
func NewTurns() *Turns {
	return &Turns{isOverloaded: goroutinesAreWaiting, perOwner: maxTurns, queues: map[string]*turnQueue{}}
}

// goroutinesAreWaiting reports whether every core has a goroutine that is waiting for it.
func goroutinesAreWaiting() bool {
	sample := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64()) >= minTurns()
}

func minTurns() float64 { return float64(runtime.GOMAXPROCS(0)) }

// Take waits for a turn, or until ctx ends. The caller must call end when its request is over.
func (t *Turns) Take(ctx context.Context, owner string) (end func(), err error) {
	granted := t.join(owner)
	if granted == nil {
		return func() {}, nil
	}
	select {
	case <-granted:
	case <-ctx.Done():
		if t.leave(owner, granted) {
			return nil, context.Cause(ctx)
		}
	}
	expiry := time.AfterFunc(maxTurnLength, func() { t.pass(owner) })
	return func() {
		if expiry.Stop() {
			t.pass(owner)
		}
	}, nil
}

// join queues a request, and returns a channel that is closed when it has its turn. It returns nil if it needs none.
func (t *Turns) join(owner string) chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if owner != t.latestOwner {
		t.latestOwner = owner
		t.otherOwnerAt = t.latestAt
	}
	t.latestAt = now
	if now.Sub(t.otherOwnerAt) > contentionWindow {
		return nil
	}
	if t.queues[owner] == nil {
		t.queues[owner] = &turnQueue{}
	}
	granted := make(chan struct{})
	t.queues[owner].waiting = append(t.queues[owner].waiting, granted)
	t.grant(owner)
	return granted
}

// leave takes a request out of the queue. It returns false if the request has got its turn meanwhile.
func (t *Turns) leave(owner string, granted chan struct{}) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	queue := t.queues[owner]
	i := slices.Index(queue.waiting, granted)
	if i < 0 {
		return false
	}
	queue.waiting = slices.Delete(queue.waiting, i, i+1)
	return true
}

// pass ends one of an owner's turns.
func (t *Turns) pass(owner string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queues[owner].taken--
	t.grant(owner)
}

// grant gives an owner's free turns to its oldest requests.
func (t *Turns) grant(owner string) {
	t.adapt()
	queue := t.queues[owner]
	for len(queue.waiting) > 0 && queue.taken < int(t.perOwner) {
		close(queue.waiting[0])
		queue.waiting = queue.waiting[1:]
		queue.taken++
	}
	if queue.taken == 0 {
		delete(t.queues, owner)
	}
}

// adapt changes the number of turns. It takes about half a second of overload to get from the most to the fewest.
func (t *Turns) adapt() {
	const shrink, grow = 0.9, 1.05
	if time.Since(t.adapted) < adaptEvery {
		return
	}
	t.adapted = time.Now()
	if t.isOverloaded() {
		t.perOwner = max(t.perOwner*shrink, minTurns())
	} else {
		t.perOwner = min(t.perOwner*grow, maxTurns)
	}
}
