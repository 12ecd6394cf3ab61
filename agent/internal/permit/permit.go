// Package permit limits how many things of one kind the agent does at once, on the whole host and in each sandbox.
package permit

import (
	"context"
	"errors"
	"sync"
)

// TryAcquire fails with one of these.
var (
	ErrHostFull    = errors.New("the host has no permit left")
	ErrSandboxFull = errors.New("the sandbox has its share of the permits")
)

// Pool is a semaphore of which each sandbox gets a bounded share. Waiters are served in order of arrival.
type Pool struct {
	all   chan struct{}
	share int

	mu        sync.Mutex
	bySandbox map[string]*sandboxPermits
}

type sandboxPermits struct {
	permits chan struct{}
	// users counts those who hold a permit or wait for one. At zero, the pool forgets the sandbox.
	users int
}

// NewPool returns a pool of total permits, of which one sandbox may hold share.
func NewPool(total, share int) *Pool {
	return &Pool{all: make(chan struct{}, total), share: share, bySandbox: map[string]*sandboxPermits{}}
}

// Acquire waits for a permit. Calling release again does nothing.
func (p *Pool) Acquire(ctx context.Context, sandbox string) (release func(), err error) {
	return p.acquire(sandbox, func(permits chan struct{}, _ error) error {
		select {
		case permits <- struct{}{}:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
}

// TryAcquire is like Acquire, but fails instead of waiting.
func (p *Pool) TryAcquire(sandbox string) (release func(), err error) {
	return p.acquire(sandbox, func(permits chan struct{}, full error) error {
		select {
		case permits <- struct{}{}:
			return nil
		default:
			return full
		}
	})
}

func (p *Pool) acquire(sandbox string, take func(permits chan struct{}, full error) error) (func(), error) {
	own := p.join(sandbox)
	if err := take(own.permits, ErrSandboxFull); err != nil {
		p.leave(sandbox, own)
		return nil, err
	}
	if err := take(p.all, ErrHostFull); err != nil {
		<-own.permits
		p.leave(sandbox, own)
		return nil, err
	}
	return sync.OnceFunc(func() {
		<-p.all
		<-own.permits
		p.leave(sandbox, own)
	}), nil
}

func (p *Pool) join(sandbox string) *sandboxPermits {
	p.mu.Lock()
	defer p.mu.Unlock()
	own := p.bySandbox[sandbox]
	if own == nil {
		own = &sandboxPermits{permits: make(chan struct{}, p.share)}
		p.bySandbox[sandbox] = own
	}
	own.users++
	return own
}

func (p *Pool) leave(sandbox string, own *sandboxPermits) {
	p.mu.Lock()
	defer p.mu.Unlock()
	own.users--
	if own.users == 0 {
		delete(p.bySandbox, sandbox)
	}
}

// InUse returns how many permits are held.
func (p *Pool) InUse() int { return len(p.all) }
