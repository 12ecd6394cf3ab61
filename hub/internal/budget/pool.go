package budget

import (
	"context"
	"slices"
	"sync"
)

// Pool counts the bytes of memory that its owners hold.
type Pool struct {
	mu      sync.Mutex
	free    int64
	held    map[string]int64
	waiting map[string][]*waiter // each owner's, in order of arrival
}

type waiter struct {
	size    int64
	granted chan struct{}
}

// NewPool returns a pool of size bytes.
func NewPool(size int64) *Pool {
	return &Pool{free: size, held: map[string]int64{}, waiting: map[string][]*waiter{}}
}

// TryTake takes size bytes if they are within the owner's share, and the owner is not waiting for any.
func (p *Pool) TryTake(owner string, size int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.waiting[owner]) == 0 && p.take(owner, size)
}

// Take waits until size bytes are within the owner's share, and takes them. If ctx ends first, it returns the cause.
// A caller that waits while it holds other bytes of the pool can deadlock.
func (p *Pool) Take(ctx context.Context, owner string, size int64) error {
	w := &waiter{size: size, granted: make(chan struct{})}
	p.mu.Lock()
	p.waiting[owner] = append(p.waiting[owner], w)
	p.grant(owner)
	p.mu.Unlock()

	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.waiting[owner], w)
	if i < 0 {
		return nil // the bytes were granted meanwhile
	}
	p.waiting[owner] = slices.Delete(p.waiting[owner], i, i+1)
	p.grant(owner)
	return context.Cause(ctx)
}

// Release gives back size bytes that the owner took.
func (p *Pool) Release(owner string, size int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free += size
	p.held[owner] -= size
	if p.held[owner] == 0 {
		delete(p.held, owner)
	}
	for waiting := range p.waiting {
		p.grant(waiting)
	}
}

func (p *Pool) take(owner string, size int64) bool {
	if !withinShare(p.held[owner]+size, p.free-size) {
		return false
	}
	p.free -= size
	p.held[owner] += size
	return true
}

// grant serves an owner's waiters in order, as far as its share allows.
func (p *Pool) grant(owner string) {
	queue := p.waiting[owner]
	for len(queue) > 0 && p.take(owner, queue[0].size) {
		close(queue[0].granted)
		queue = queue[1:]
	}
	if len(queue) == 0 {
		delete(p.waiting, owner)
		return
	}
	p.waiting[owner] = queue
}
