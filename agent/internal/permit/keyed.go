package permit

import (
	"context"
	"sync"
)

// Keyed is a semaphore for each key. It keeps nothing for a key whose permits nobody holds or waits for. Waiters are
// served in order of arrival.
type Keyed[K comparable] struct {
	size int

	mu    sync.Mutex
	byKey map[K]*keyPermits
}

type keyPermits struct {
	permits semaphore
	// users counts those who hold a permit or wait for one.
	users int
}

// NewKeyed returns semaphores that each have size permits.
func NewKeyed[K comparable](size int) *Keyed[K] {
	return &Keyed[K]{size: size, byKey: map[K]*keyPermits{}}
}

// Acquire waits for one of the key's permits. The caller must call release exactly once.
func (k *Keyed[K]) Acquire(ctx context.Context, key K) (release func(), err error) {
	return k.acquire(key, func(permits semaphore) error { return permits.take(ctx) })
}

func (k *Keyed[K]) acquire(key K, take func(semaphore) error) (release func(), err error) {
	own := k.join(key)
	if err := take(own.permits); err != nil {
		k.leave(key, own)
		return nil, err
	}
	return func() {
		<-own.permits
		k.leave(key, own)
	}, nil
}

func (k *Keyed[K]) join(key K) *keyPermits {
	k.mu.Lock()
	defer k.mu.Unlock()
	own := k.byKey[key]
	if own == nil {
		own = &keyPermits{permits: make(semaphore, k.size)}
		k.byKey[key] = own
	}
	own.users++
	return own
}

func (k *Keyed[K]) leave(key K, own *keyPermits) {
	k.mu.Lock()
	defer k.mu.Unlock()
	own.users--
	if own.users == 0 {
		delete(k.byKey, key)
	}
}

// semaphore holds one value for each permit that is taken.
type semaphore chan struct{}

func (s semaphore) take(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// tryTake returns errFull if no permit is free.
func (s semaphore) tryTake(errFull error) error {
	select {
	case s <- struct{}{}:
		return nil
	default:
		return errFull
	}
}
