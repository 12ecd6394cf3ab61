package history

import (
	"fmt"
	"math/rand/v2"
	"time"

	"example.com/sluice/internal/testkit"
)

// mix has each kind as often as it should be chosen. Most conditional changes lose a race, so they are the most common.
var mix = []kind{
	read, stat, write, write, create, create, remove, move, move,
	writeIfMatch, writeIfMatch, writeIfMatch, writeIfMatch, writeIfMatch, removeIfMatch, removeIfMatch, removeIfMatch,
}

// padding makes a content too large to be inline, so that it goes through the spool. The file is still small enough
// for its ETag to come from its content, so the ETag stands for one value wherever the file is moved.
var padding = testkit.NoiseString(1, 80<<10)

// plan is what an actor will do next.
type plan struct {
	request request
	content []byte
	// timeout, if set, is how soon the actor cancels its call.
	timeout time.Duration
}

// workload makes the plans of one actor. They depend only on the seed, and not on any result.
type workload struct {
	actor  int
	random *rand.Rand
	writes int
}

func (w *workload) next() plan {
	r := request{kind: mix[w.random.IntN(len(mix))], path: w.random.IntN(len(paths))}
	if r.kind.isRead() {
		return plan{request: r}
	}
	r.detach = w.oneIn(6)
	if r.kind == move {
		r.to = (r.path + 1 + w.random.IntN(len(paths)-1)) % len(paths)
	}
	p := plan{request: r}
	if r.kind.hasContent() {
		w.writes++
		p.request.value = value(fmt.Sprintf("v%d.%d", w.actor, w.writes))
		p.content = []byte(p.request.value)
		if w.oneIn(8) {
			p.content = fmt.Appendf(p.content, "%s%s", padding, p.request.value)
		}
	}
	if w.oneIn(10) {
		p.timeout = time.Duration(1+w.random.IntN(20)) * time.Millisecond
	}
	return p
}

func (w *workload) oneIn(n int) bool { return w.random.IntN(n) == 0 }
