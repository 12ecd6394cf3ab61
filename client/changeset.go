package client

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/sluice/internal/backoff"
)

const (
	// A round starts once nothing has changed for quietPeriod, which is long enough for an editor to write a file and
	// rename it. If changes never pause, it starts maxDelay after the first.
	quietPeriod = 15 * time.Millisecond
	maxDelay    = 250 * time.Millisecond

	// A provider reports what paths it likes. Beyond these bounds, the whole tree counts as changed.
	maxChangedPath  = 4 << 10
	maxChangedBytes = 256 << 10
)

// wholeTree is the path of the top, below which is everything.
const wholeTree = ""

// changeSet gathers the paths that have changed since the last round of a watched sync. As in a focus, a path that ends
// in a slash stands for everything below it too.
type changeSet struct {
	// filled is signalled when the set gets its first path.
	filled chan struct{}

	mu          sync.Mutex
	paths       map[string]bool
	bytes       int
	first, last time.Time
}

func newChangeSet() *changeSet {
	return &changeSet{filled: make(chan struct{}, 1), paths: map[string]bool{}}
}

func (c *changeSet) add(rel string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = time.Now()
	if len(c.paths) == 0 {
		c.first = c.last
		c.filled <- struct{}{}
	}
	if c.paths[rel] || c.paths[wholeTree] {
		return
	}
	c.bytes += len(rel)
	if rel == wholeTree || len(rel) > maxChangedPath || c.bytes > maxChangedBytes {
		clear(c.paths)
		rel = wholeTree
	}
	c.paths[rel] = true
}

// next waits until a round is due, and takes its paths. If one of them is wholeTree, it is the only one.
func (c *changeSet) next(ctx context.Context) ([]string, error) {
	select {
	case <-c.filled:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	for {
		paths, wait := c.takeIfDue()
		if paths != nil {
			return paths, nil
		}
		if err := backoff.Sleep(ctx, wait); err != nil {
			return nil, err
		}
	}
}

func (c *changeSet) takeIfDue() (paths []string, wait time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wait = min(quietPeriod-time.Since(c.last), maxDelay-time.Since(c.first))
	if wait > 0 {
		return nil, wait
	}
	paths = slices.Collect(maps.Keys(c.paths))
	clear(c.paths)
	c.bytes = 0
	return paths, 0
}
