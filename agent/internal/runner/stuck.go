package runner

import (
	"context"
	"errors"
	"sync"
	"time"

	"example.com/sluice/copywork"
)

// No context can interrupt a system call on a filesystem that hangs. Each run therefore has a goroutine that can be
// abandoned, and a sandbox in which a few runs are stuck is given no more.
const (
	maxStuck = 4
	// abandonAfter is how long a run may take to tidy up after its context has ended.
	abandonAfter = 10 * time.Second
)

// stuckRuns counts the abandoned runs that have not returned, by incarnation.
type stuckRuns struct {
	mu   sync.Mutex
	runs map[string]int
}

func (s *stuckRuns) add(incarnation string, n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.runs == nil {
		s.runs = map[string]int{}
	}
	n += s.runs[incarnation]
	s.runs[incarnation] = n
	if n == 0 {
		delete(s.runs, incarnation)
	}
	return n
}

func (s *stuckRuns) checkLimit(w copywork.Work) error {
	if n := s.add(w.Incarnation, 0); n >= maxStuck {
		return copywork.Errorf(copywork.Busy, "%d earlier works hang in the filesystem of %s, which is the limit", n,
			w.Sandbox).
			WithRemedy("Look for a FUSE or network mount that does not answer, or remove the sandbox.")
	}
	return nil
}

// journalGate keeps an abandoned run from writing to the journal, and so from publishing.
type journalGate struct {
	Journal

	mu                sync.Mutex
	committed, closed bool
}

var errAbandoned = errors.New("the work was given up")

func (g *journalGate) pass(committing bool, write func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return errAbandoned
	}
	err := write()
	g.committed = g.committed || committing && err == nil
	return err
}

func (g *journalGate) Resolve(res Resolution) error {
	return g.pass(false, func() error { return g.Journal.Resolve(res) })
}

func (g *journalGate) Commit(c Commitment) error {
	return g.pass(true, func() error { return g.Journal.Commit(c) })
}

func (g *journalGate) Amend(c Commitment) {
	_ = g.pass(true, func() error {
		g.Journal.Amend(c)
		return nil
	})
}

func (g *journalGate) Record(r Result) {
	_ = g.pass(true, func() error {
		g.Journal.Record(r)
		return nil
	})
}
func (g *journalGate) DropPlan() {
	_ = g.pass(true, func() error {
		g.Journal.DropPlan()
		return nil
	})
}

// close shuts the gate, and reports whether it did. Unless force is set, it leaves a run that has committed alone.
func (g *journalGate) close(force bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = force || !g.committed
	return g.closed
}

// doOrAbandon runs do, and returns false if it had to abandon it. A run that has committed is abandoned only when the
// agent stops, and the agent's next start finishes it.
func (r *run) doOrAbandon(ctx context.Context, do func()) bool {
	g := &journalGate{Journal: r.Journal}
	done := make(chan struct{})
	r.Journal = g
	go func() {
		defer close(done)
		do()
	}()
	if !outlasts(ctx, done) {
		return true
	}
	if closed := g.close(false); !closed {
		if !outlasts(r.Agent, done) {
			return true
		}
		g.close(true)
	}
	r.stuck.add(r.Work.Incarnation, 1)
	go func() {
		<-done
		r.stuck.add(r.Work.Incarnation, -1)
	}()
	return false
}

// outlasts waits for done. It reports whether done is still open when abandonAfter has passed since ctx ended.
func outlasts(ctx context.Context, done chan struct{}) bool {
	select {
	case <-done:
		return false
	case <-ctx.Done():
	}
	select {
	case <-done:
		return false
	case <-time.After(abandonAfter):
		return true
	}
}
