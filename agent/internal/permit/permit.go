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
	all       semaphore
	bySandbox *Keyed[string]
}

// NewPool returns a pool of total permits, of which one sandbox may hold share.
func NewPool(total, share int) *Pool {
	return &Pool{all: make(semaphore, total), bySandbox: NewKeyed[string](share)}
}

// Acquire waits for a permit. Calling release again does nothing.
func (p *Pool) Acquire(ctx context.Context, sandbox string) (release func(), err error) {
	releaseShare, err := p.bySandbox.Acquire(ctx, sandbox)
	if err != nil {
		return nil, err
	}
	if err := p.all.take(ctx); err != nil {
		releaseShare()
		return nil, err
	}
	return p.releaser(releaseShare), nil
}

// TryAcquire is like Acquire, but fails instead of waiting.
func (p *Pool) TryAcquire(sandbox string) (release func(), err error) {
	releaseShare, err := p.bySandbox.acquire(sandbox, func(own semaphore) error { return own.tryTake(ErrSandboxFull) })
	if err != nil {
		return nil, err
	}
	if err := p.all.tryTake(ErrHostFull); err != nil {
		releaseShare()
		return nil, err
	}
	return p.releaser(releaseShare), nil
}

// releaser returns the function that gives a permit back to the host, and then to its sandbox's share.
func (p *Pool) releaser(releaseShare func()) func() {
	return sync.OnceFunc(func() {
		<-p.all
		releaseShare()
	})
}

// InUse returns how many permits are held.
func (p *Pool) InUse() int { return len(p.all) }
