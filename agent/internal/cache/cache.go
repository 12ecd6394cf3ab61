// Package cache keeps bundles on the agent's disk, so that a host fetches each one once however many sandboxes get it.
//
// The cache is never needed for a correct result. If a bundle does not fit, or the cache's disk fails, the work reads
// its input from the hub as any other copy does. No guest can reach an entry: a sandbox gets copies or clones of its
// bytes, and never a link to its files.
//
// Start with [Cache.Receive]. fill.go writes an entry, reader.go reads it, and space.go decides what is evicted.
package cache

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// bypassTime is how long works bypass the cache for a bundle that it could not take, but might take later.
const bypassTime = time.Minute

// Outcome says how the cache served one work.
type Outcome string

// The outcomes. Damaged is followed by another outcome for the same work.
const (
	Hit      Outcome = "hit"
	Miss     Outcome = "miss"
	Bypassed Outcome = "bypassed"
	Damaged  Outcome = "damaged"
)

// Cache is safe for concurrent use.
type Cache struct {
	dir      string
	capacity int64
	limits   atomic.Pointer[tree.Limits]
	log      *zap.Logger
	count    func(Outcome)
	unlock   func()

	// mu guards the fields below, and those of each entry that say so. It is never held across I/O.
	mu      sync.Mutex
	entries map[string]*entry // by bundle id
	// filling has the bundles that are being fetched.
	filling map[string]fetching
	// bypassed says until when each bundle that the cache could not take is read from the hub.
	bypassed map[string]time.Time
	// used counts the bytes of all entries, including those that are being written.
	used int64
}

// fetching is a fetch of a bundle that is under way.
type fetching struct {
	// work is the id of the work that fetches. It is empty if an old entry is being removed instead.
	work string
	// done is closed when the fetch ends.
	done chan struct{}
}

// Request is a work's need for its input.
type Request struct {
	// Work is the id of the work.
	Work string
	// Bundle is zero if the input is not a bundle that may be cached.
	Bundle link.Bundle
	Shape  copywork.Shape
	// Hub reads the input from the hub.
	Hub blob.Receiver
	// Yield is called if another work is fetching the same bundle. fetcher is the id of that work. Yield must call wait,
	// which blocks until the fetch ends.
	Yield func(fetcher string, wait func() error) error
}

// errBypass says that a work must read its input from the hub.
var errBypass = errors.New("the cache cannot hold the bundle")

// Receive is like [blob.Receiver.Receive], but serves a bundle from the cache, after fetching it if need be. The reader
// that consume gets is then a change.Unpacked. If the entry turns out to be damaged, consume fails and is called again.
// The cache may be nil.
func (c *Cache) Receive(
	ctx context.Context,
	req Request,
	consume func(copywork.Shape, io.Reader) error,
) (digest string, err error) {
	if c == nil || c.capacity == 0 || req.Bundle.ID == "" {
		return req.Hub.Receive(ctx, consume)
	}
	digest, err = c.serve(ctx, req, consume)
	if errors.Is(err, errDamaged) {
		digest, err = c.serve(ctx, req, consume)
	}
	// If a fresh entry is damaged too, the cache's disk cannot be trusted.
	if errors.Is(err, errDamaged) || errors.Is(err, errBypass) {
		c.count(Bypassed)
		return req.Hub.Receive(ctx, consume)
	}
	return digest, err
}

// serve makes one attempt to give a bundle to consume.
func (c *Cache) serve(ctx context.Context, req Request, consume func(copywork.Shape, io.Reader) error) (string, error) {
	e, err := c.acquire(ctx, req)
	if err != nil {
		return "", err
	}
	defer c.release(e)
	e.touch()
	err = e.read(ctx, req, consume)
	switch {
	case errors.Is(err, errDamaged):
		c.discardDamaged(e, err)
	case errors.Is(err, copywork.NoSpace) && c.isTooFullFor(e):
		// The cache may share its filesystem with the sandbox, and the entry must not be why the copy has no room.
		c.bypass(req.Bundle, err)
		c.discard(e)
		return "", errBypass
	}
	return e.Digest, err
}

// acquire returns the bundle's entry, which is not evicted until it is released. If there is none, one work fetches
// the bundle while the others wait. If that work is canceled, one of the others starts over.
func (c *Cache) acquire(ctx context.Context, req Request) (*entry, error) {
	id := req.Bundle.ID
	for {
		c.mu.Lock()
		e := c.entries[id]
		fill, isFilling := c.filling[id]
		isBypassed := time.Now().Before(c.bypassed[id])
		switch {
		case e != nil:
			e.users++
			e.lastUse = time.Now()
		case !isFilling && !isBypassed:
			fill = fetching{work: req.Work, done: make(chan struct{})}
			c.filling[id] = fill
		}
		c.mu.Unlock()

		switch {
		case e != nil:
			c.count(Hit)
			return e, nil
		case isBypassed:
			return nil, errBypass
		case !isFilling:
			return c.fetch(ctx, req, fill.done)
		}
		if err := req.Yield(fill.work, func() error { return await(ctx, fill.done) }); err != nil {
			return nil, err
		}
	}
}

func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// fetch adds a bundle to the cache, and returns its entry as acquire does. It closes filled when it ends.
func (c *Cache) fetch(ctx context.Context, req Request, filled chan struct{}) (*entry, error) {
	id := req.Bundle.ID
	e, err := c.fill(ctx, req)
	// A bundle that is malformed or too large is read again by its work, whose error then names the path at fault.
	_, diskFailed := errors.AsType[diskError](err)
	if diskFailed || errors.Is(err, copywork.BadArchive) || errors.Is(err, copywork.LimitExceeded) {
		c.bypass(req.Bundle, err)
		err = errBypass
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.filling, id)
	close(filled)
	if err != nil {
		return nil, err
	}
	c.count(Miss)
	e.users = 1
	e.lastUse = time.Now()
	c.entries[id] = e
	return e, nil
}

func (c *Cache) release(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.users--
}

func (c *Cache) bypass(bundle link.Bundle, why error) {
	c.log.Warn(
		"a bundle is not cached, so each copy reads it from the hub",
		zap.String("bundle", bundle.ID),
		zap.Error(why),
	)
	until := time.Now().Add(bypassTime)
	if errors.Is(why, errTooLarge) {
		until = bundle.Expires // Another try would only evict the other entries again.
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bypassed[bundle.ID] = until
}

func (c *Cache) discardDamaged(e *entry, why error) {
	if c.discard(e) {
		c.count(Damaged)
		c.log.Warn("a cached bundle was damaged, and has been removed", zap.String("bundle", e.id), zap.Error(why))
	}
}

// diskError is a failure of the cache's own disk, or a lack of room in it.
type diskError struct{ cause error }

func (e diskError) Error() string { return e.cause.Error() }

// onDisk marks an error of the cache's disk. A shortage of descriptors or memory says nothing about that disk, so it
// is left for the work to wait out.
func onDisk(err error) error {
	if err == nil || transient.IsShortage(err) {
		return err
	}
	return diskError{err}
}

// SetLimits replaces the Limits of the cache's config. The cache may be nil.
func (c *Cache) SetLimits(limits tree.Limits) {
	if c != nil {
		c.limits.Store(&limits)
	}
}

// Size returns how many bytes the cache holds. The cache may be nil.
func (c *Cache) Size() int64 {
	if c == nil {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.used
}
