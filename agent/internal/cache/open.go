package cache

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/durable"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// Config says where a cache is, and how large it may be.
type Config struct {
	Dir string
	// Bytes is the capacity. If it is nil, that is 10 GiB or a tenth of the filesystem, whichever is less.
	Bytes *config.Size
	// Limits bounds each bundle as it bounds a copy, and has the filesystem's floor.
	Limits tree.Limits
	Log    *zap.Logger
	// Count is told how each work was served. It must not block.
	Count func(Outcome)
}

// Open returns the cache in a directory, which it makes if need be. The caller must Close it.
func Open(cfg Config) (*Cache, error) {
	if err := durable.MkdirAll(cfg.Dir); err != nil {
		return nil, err
	}
	if err := checkPrivate(cfg.Dir); err != nil {
		return nil, err
	}
	_, total, err := diskSpace(cfg.Dir)
	if err != nil {
		return nil, err
	}
	c := &Cache{
		dir:      cfg.Dir,
		capacity: min(10<<30, total/10),
		log:      cfg.Log,
		count:    cfg.Count,
		entries:  map[string]*entry{},
		filling:  map[string]fetching{},
		bypassed: map[string]time.Time{},
	}
	c.SetLimits(cfg.Limits)
	if cfg.Bytes != nil {
		c.capacity = int64(*cfg.Bytes)
	}
	if c.unlock, err = durable.Lock(cfg.Dir, "agent's cache"); err != nil {
		return nil, err
	}
	if err := c.load(); err != nil {
		c.Close()
		return nil, err
	}
	c.trim()
	return c, nil
}

// checkPrivate refuses a directory in which another user could put an entry.
func checkPrivate(dir string) error {
	info, err := os.Stat(dir)
	if err == nil && info.Mode().Perm()&0o022 != 0 {
		return copywork.Errorf(
			copywork.InvalidRequest,
			"other users can write to %s; the cache needs a private directory",
			dir,
		)
	}
	return err
}

// load takes over the entries that an earlier process has left, and removes what it left unfinished. It also removes
// an entry of another format version, since the hub has the bundle.
func (c *Cache) load() error {
	children, err := os.ReadDir(c.dir)
	for _, child := range children {
		dir := filepath.Join(c.dir, child.Name())
		if strings.HasPrefix(child.Name(), scratchPrefix) {
			c.removeDir(dir)
		}
		id, isEntry := strings.CutPrefix(child.Name(), entryPrefix)
		if !isEntry {
			continue
		}
		switch e, err := loadEntry(id, dir); {
		case transient.IsShortage(err):
			return err
		case err != nil:
			c.log.Warn("a cached bundle cannot be read, and is removed", zap.String("bundle", id), zap.Error(err))
			c.removeDir(dir)
		default:
			c.entries[id] = e
			c.used += e.Bytes
		}
	}
	return err
}

// Close lets another process use the directory. The cache may be nil.
func (c *Cache) Close() {
	if c != nil {
		c.unlock()
	}
}
