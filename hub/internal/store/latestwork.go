package store

import (
	"sync"
	"time"

	"example.com/sluice/hub/internal/work"
)

// latestWork has the works that were stored most recently, by id. A small work is read several times in the few
// milliseconds that it lives, and SQLite's readers lose their cached pages at every commit.
//
// Like [readCache], it serves only a single hub. The same rule on shared pointers applies as in [workCache].
type latestWork struct {
	mu    sync.Mutex
	byID  map[string]*writtenWork
	bytes int64 // of all the records that were added to byID
}

// writtenWork is what one transaction has made of a work.
type writtenWork struct {
	work      work.Work
	committed bool
}

// write replaces a work's entry with one that is not served before commit is called. A transaction must call it while
// it is the only writer, so that the entry which stays is that of the last transaction.
func (c *latestWork) write(w work.Work) (commit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byID == nil {
		time.AfterFunc(workCacheLifetime, c.forget)
	}
	c.bytes += w.RecordSize
	if c.byID == nil || c.bytes > workCacheBytes {
		c.byID = map[string]*writtenWork{}
		c.bytes = w.RecordSize
	}
	entry := &writtenWork{work: asDecoded(w)}
	c.byID[w.ID] = entry
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		entry.committed = true
	}
}

func (c *latestWork) get(id string) (w work.Work, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry := c.byID[id]; entry != nil && entry.committed {
		return entry.work, true
	}
	return w, false
}

func (c *latestWork) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byID = nil
}

// clear is forget for a transaction, which may come too often to start a timer for each.
func (c *latestWork) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.byID)
}
