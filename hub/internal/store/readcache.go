package store

import (
	"sync"
	"time"
)

// readCache remembers the answers of the few queries that every request makes, until the next transaction that may
// change them. Those queries would otherwise be a quarter of what the hub spends on a stat.
//
// Only a single hub uses it, since every change to its database passes through its own process. The one exception is
// `sluice-hub admin-key`, which only adds a key, and the absence of a record is never remembered.
type readCache struct {
	mu sync.Mutex
	// writing counts the transactions under way, and version those that have begun.
	writing int
	version uint64
	answers map[cacheKey]any
	// since is when the oldest answer was read.
	since time.Time
}

// cacheKey names a query and its arguments.
type cacheKey struct {
	query, subject string
	number         int64
}

const (
	// readCacheLifetime keeps the cache from hiding a database that has begun to fail.
	readCacheLifetime = time.Second
	maxCachedAnswers  = 1024
)

// suspend drops all answers, and keeps the cache empty until resume is called.
func (c *readCache) suspend() (resume func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writing++
	c.version++
	c.answers = nil
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.writing--
		c.version++
	}
}

func (c *readCache) get(key cacheKey) (answer any, version uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.since) > readCacheLifetime {
		c.answers = nil
	}
	return c.answers[key], c.version
}

// put remembers an answer, unless a transaction has overlapped the query, which began at the given version.
func (c *readCache) put(key cacheKey, answer any, version uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.writing > 0 || c.version != version || len(c.answers) == maxCachedAnswers {
		return
	}
	if c.answers == nil {
		c.answers = map[cacheKey]any{}
		c.since = time.Now()
	}
	c.answers[key] = answer
}

// cached returns what query returns, or has returned since the last transaction. The caller must not modify it.
// Only an answer that isSmall accepts is remembered. isSmall may be nil.
func cached[T any](s *Store, key cacheKey, isSmall func(T) bool, query func() (T, error)) (T, error) {
	return cachedIn(s, &s.readCache, key, isSmall, query)
}

func cachedIn[T any](s *Store, c *readCache, key cacheKey, isSmall func(T) bool, query func() (T, error)) (T, error) {
	if !s.isSingle() {
		return query()
	}
	known, version := c.get(key)
	if known != nil {
		return known.(T), nil
	}
	answer, err := query()
	if err == nil && (isSmall == nil || isSmall(answer)) {
		c.put(key, answer, version)
	}
	return answer, err
}
