package agent

import (
	"cmp"
	"errors"
	"path/filepath"

	"go.uber.org/zap"

	"example.com/sluice/agent/internal/cache"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/transient"
)

// cacheDir returns the directory in which bundles are cached.
func (c Config) cacheDir() string { return cmp.Or(c.CacheDir, filepath.Join(c.StateDir, "cache")) }

func (c Config) checkCache() error {
	switch {
	case c.CacheDir != "" && !filepath.IsAbs(c.CacheDir):
		return config.Invalid("cache_dir", "an absolute path is needed, not %q", c.CacheDir)
	case c.CacheBytes != nil && *c.CacheBytes < 0:
		return config.Invalid("cache_bytes", "it cannot be negative")
	}
	return nil
}

// openCache opens the cache of bundles. The agent can work without one, so only a fault in the setting cache_dir keeps
// it from starting. A disk that is full or failing does not.
func (a *agent) openCache() (err error) {
	a.runner.Cache, err = cache.Open(cache.Config{
		Dir:    a.cfg.cacheDir(),
		Bytes:  a.cfg.CacheBytes,
		Limits: a.cfg.Limits,
		Log:    a.log,
		Count:  func(outcome cache.Outcome) { a.metrics.cacheUses.WithLabelValues(string(outcome)).Inc() },
	})
	if err == nil {
		return nil
	}
	if why := copywork.AsError(err); a.cfg.CacheDir != "" && !transient.Is(err) && !errors.Is(why, copywork.NoSpace) {
		return config.Invalid("cache_dir", "%v", err)
	}
	a.log.Warn("cannot open the cache, so each copy of a bundle reads it from the hub", zap.Error(err))
	return nil
}
