package queue

import (
	"slices"
	"sync"

	bolt "go.etcd.io/bbolt"
)

// group lets changes that arrive during one commit share the next. Unlike bbolt's
// Batch it has no timer, so a lone change waits for nothing.
type group struct {
	mu      sync.Mutex
	waiting []*change
	busy    bool
}

type change struct {
	apply func(*bolt.Tx) error
	err   error
	// lead has a value once the change has ended, or with true must commit the next group.
	lead chan bool
}

// update commits apply, which may be called more than once, and returns its error.
func (q *Queue) update(apply func(*bolt.Tx) error) error {
	c := &change{apply: apply, lead: make(chan bool, 1)}
	if q.group.join(c) || <-c.lead {
		members := q.group.take()
		q.commit(slices.Clone(members))
		q.group.passOn()
		for _, m := range members {
			m.lead <- false
		}
	}
	return c.err
}

// commit leaves out a change that fails, and starts the others over without it.
func (q *Queue) commit(changes []*change) {
	for len(changes) > 0 {
		failed := -1
		err := q.transact((*bolt.DB).Update, func(tx *bolt.Tx) error {
			for i, c := range changes {
				if c.err = c.apply(tx); c.err != nil {
					failed = i
					return c.err
				}
			}
			return nil
		})
		if failed < 0 {
			for _, c := range changes {
				c.err = err
			}
			return
		}
		changes = slices.Delete(changes, failed, failed+1)
	}
}

// join reports whether c is first, and so leads.
func (g *group) join(c *change) (leads bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.waiting, leads, g.busy = append(g.waiting, c), !g.busy, true
	return leads
}

func (g *group) take() (members []*change) {
	g.mu.Lock()
	defer g.mu.Unlock()
	members, g.waiting = g.waiting, nil
	return members
}

func (g *group) passOn() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.busy = len(g.waiting) > 0; g.busy {
		g.waiting[0].lead <- true
	}
}
