package cache

import (
	"errors"
	"fmt"
	"os"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"example.com/sluice/internal/config"
)

// The cache holds at most its capacity, and leaves its filesystem's floor free. To keep to both, it evicts the entries
// that have gone unused for longest. An entry that a work is reading is never evicted.

// diskCheckBytes is how much a writer may write before it asks the filesystem again, since others write there too.
const diskCheckBytes = 4 << 20

func diskSpace(dir string) (free, total int64, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, 0, err
	}
	return int64(stat.Bavail) * stat.Frsize, int64(stat.Blocks) * stat.Frsize, nil
}

// diskRoom returns how many bytes the filesystem has free above its floor, which may be negative.
func (c *Cache) diskRoom() (int64, error) {
	free, total, err := diskSpace(c.dir)
	return free - config.Floor(c.limits.Load().FreeFloor, total), onDisk(err)
}

var (
	errTooLarge = diskError{errors.New("it is larger than the cache (cache_bytes)")}
	errInUse    = diskError{errors.New("it does not fit beside the bundles that are in use (cache_bytes)")}
)

func (c *Cache) errAtFloor() error {
	return diskError{fmt.Errorf("the filesystem of %s has no room for it (min_free_bytes)", c.dir)}
}

// checkFits refuses a bundle of the given size for which even evicting every unused entry would not make room.
// That saves both the download and the entries.
func (c *Cache) checkFits(size int64) error {
	room, err := c.diskRoom()
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var evictable int64
	for _, e := range c.entries {
		if e.users == 0 {
			evictable += e.Bytes
		}
	}
	switch {
	case size > c.capacity:
		return errTooLarge
	case size > c.capacity-c.used+evictable:
		return errInUse
	case size > room+evictable:
		return c.errAtFloor()
	}
	return nil
}

// isTooFullFor reports whether the cache's filesystem lacks the room for a second copy of an entry.
func (c *Cache) isTooFullFor(e *entry) bool {
	room, err := c.diskRoom()
	return err == nil && room < e.Bytes
}

// reservation is the room that one writer has taken.
type reservation struct {
	cache *Cache
	taken int64
	// unchecked is how much more may be taken before the filesystem is asked again.
	unchecked int64
}

// take makes room for n more bytes.
func (r *reservation) take(n int64) error {
	c := r.cache
	if r.taken+n > c.capacity {
		return errTooLarge
	}
	for !c.tryToAdd(n) {
		if !c.evictOldest() {
			return errInUse
		}
	}
	r.taken += n
	for r.unchecked < n {
		room, err := c.diskRoom()
		if err != nil {
			return err
		}
		r.unchecked = min(room, n+diskCheckBytes)
		if room < n && !c.evictOldest() {
			return c.errAtFloor()
		}
	}
	r.unchecked -= n
	return nil
}

func (r *reservation) giveBack() {
	r.cache.mu.Lock()
	defer r.cache.mu.Unlock()
	r.cache.used -= r.taken
	r.taken = 0
}

func (c *Cache) tryToAdd(n int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.used+n > c.capacity {
		return false
	}
	c.used += n
	return true
}

// trim evicts entries for as long as the cache is over its capacity, or its filesystem is below the floor.
func (c *Cache) trim() {
	for {
		room, err := c.diskRoom()
		belowFloor := err == nil && room < 0
		if !belowFloor && c.Size() <= c.capacity {
			return
		}
		if evicted := c.evictOldest(); !evicted {
			return
		}
	}
}

// evictOldest removes the least recently used entry that no work is reading, and reports whether there was one.
func (c *Cache) evictOldest() bool {
	c.mu.Lock()
	var oldest *entry
	for _, e := range c.entries {
		if e.users == 0 && (oldest == nil || e.lastUse.Before(oldest.lastUse)) {
			oldest = e
		}
	}
	if oldest == nil {
		c.mu.Unlock()
		return false
	}
	remove := c.forget(oldest)
	c.mu.Unlock()
	remove()
	return true
}

// discard removes an entry, and reports whether it was still in the cache. Works that have its files open read on.
func (c *Cache) discard(e *entry) bool {
	c.mu.Lock()
	if c.entries[e.id] != e {
		c.mu.Unlock()
		return false
	}
	remove := c.forget(e)
	c.mu.Unlock()
	remove()
	return true
}

// forget takes an entry out of the cache, under the lock. The caller must then call remove, without the lock. Until
// the entry's directory is gone, its bundle counts as being fetched, so that no new entry needs the same name.
func (c *Cache) forget(e *entry) (remove func()) {
	removed := make(chan struct{})
	delete(c.entries, e.id)
	c.filling[e.id] = fetching{done: removed}
	c.used -= e.Bytes
	return func() {
		c.removeDir(e.dir)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.filling, e.id)
		close(removed)
	}
}

func (c *Cache) removeDir(dir string) {
	if err := os.RemoveAll(dir); err != nil {
		c.log.Warn("cannot remove a directory of the cache; the next start will", zap.Error(err))
	}
}
