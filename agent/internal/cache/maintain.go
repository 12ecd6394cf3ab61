package cache

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/sluice/internal/backoff"
)

const (
	tidyEvery   = 2 * time.Second
	verifyEvery = 6 * time.Hour
)

// Maintain works in the background until ctx ends. It removes the bundles that have expired, gives space back when the
// filesystem fills up, and verifies all entries: once as it starts, and then regularly. The cache may be nil.
func (c *Cache) Maintain(ctx context.Context) {
	if c == nil {
		return
	}
	var tasks sync.WaitGroup
	tasks.Go(func() { repeat(ctx, tidyEvery, c.tidy) })
	tasks.Go(func() { repeat(ctx, verifyEvery, func() { c.verifyAll(ctx) }) })
	tasks.Wait()
}

func repeat(ctx context.Context, interval time.Duration, task func()) {
	for {
		task()
		if backoff.Sleep(ctx, interval) != nil {
			return
		}
	}
}

func (c *Cache) allEntries() []*entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.entries))
}

func (c *Cache) tidy() {
	now := time.Now()
	var expired []*entry
	c.mu.Lock()
	maps.DeleteFunc(c.bypassed, func(_ string, until time.Time) bool { return now.After(until) })
	for _, e := range c.entries {
		if e.users == 0 && now.After(e.Expires) {
			expired = append(expired, e)
		}
	}
	isEmpty := len(c.entries) == 0
	c.mu.Unlock()
	for _, e := range expired {
		c.discard(e)
	}
	if !isEmpty {
		c.trim()
	}
}

// verifyAll reads one entry after another, and removes those that are damaged.
func (c *Cache) verifyAll(ctx context.Context) {
	for _, e := range c.allEntries() {
		if err := e.verify(ctx); errors.Is(err, errDamaged) {
			c.discardDamaged(e, err)
		}
	}
}

// verify reads the whole entry, even if its files seem unchanged. Works can use the entry meanwhile.
func (e *entry) verify(ctx context.Context) error {
	r, err := e.open()
	if err != nil {
		return err
	}
	defer r.close()
	states, err := statesOf(r.data, r.index)
	if err != nil {
		return damage(err)
	}
	if err := r.verify(ctx); err != nil {
		return err
	}
	e.verifying.Lock()
	defer e.verifying.Unlock()
	e.verified = states
	return nil
}
