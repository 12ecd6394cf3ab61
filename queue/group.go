package queue

import (
	"slices"
	"sync"

	bolt "go.etcd.io/bbolt"
)

// commitGroup implements group commit: the changes that arrive during one commit share the next. The caller of one
// of those changes is the leader, and commits them all. Unlike bbolt's Batch, the group has no timer, so a lone change
// does not wait.
type commitGroup struct {
	mu        sync.Mutex
	waiting   []*change
	hasLeader bool
}

type change struct {
	apply func(*bolt.Tx) error
	err   error
	// wake receives true if the change's caller is to lead the next commit, and false once err is final.
	wake chan bool
}

// update commits apply, which may be called more than once, and returns its error.
func (q *Queue) update(apply func(*bolt.Tx) error) error {
	c := &change{apply: apply, wake: make(chan bool, 1)}
	leads := q.group.join(c)
	if !leads {
		leads = <-c.wake
	}
	if leads {
		members := q.group.take()
		q.commit(slices.Clone(members))
		q.group.handOver()
		for _, m := range members {
			m.wake <- false
		}
	}
	return c.err
}

// commit applies changes in one transaction, and sets the error of each. If a change fails, commit rolls back and
// starts over without that change.
func (q *Queue) commit(changes []*change) {
	for len(changes) > 0 {
		failed := -1
		err := q.transact((*bolt.DB).Update, func(tx *bolt.Tx) error {
			for i, c := range changes {
				c.err = c.apply(tx)
				if c.err != nil {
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

// join adds c to the next commit. If there is no leader, c's caller becomes the leader.
func (g *commitGroup) join(c *change) (leads bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.waiting = append(g.waiting, c)
	leads = !g.hasLeader
	g.hasLeader = true
	return leads
}

// take removes and returns the waiting changes.
func (g *commitGroup) take() []*change {
	g.mu.Lock()
	defer g.mu.Unlock()
	members := g.waiting
	g.waiting = nil
	return members
}

// handOver makes the caller of the first waiting change the leader, if any change is waiting.
func (g *commitGroup) handOver() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.hasLeader = len(g.waiting) > 0
	if g.hasLeader {
		g.waiting[0].wake <- true
	}
}
