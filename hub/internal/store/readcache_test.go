package store

import "testing"

func TestAnAnswerThatOverlapsATransactionIsNotRemembered(t *testing.T) {
	key := cacheKey{query: "key"}
	for name, overlap := range map[string]func(c *readCache, read, remember func()){
		"it spans the query": func(c *readCache, read, remember func()) {
			defer c.suspend()()
			read()
			remember()
		},
		"it ends during the query": func(c *readCache, read, remember func()) {
			resume := c.suspend()
			read()
			resume()
			remember()
		},
		"it begins after the query": func(c *readCache, read, remember func()) {
			read()
			remember()
			c.suspend()
		},
	} {
		var c readCache
		var version uint64
		read := func() { _, version = c.get(key) }
		remember := func() { c.put(key, "old", version) }
		overlap(&c, read, remember)
		if answer, _ := c.get(key); answer != nil {
			t.Errorf("the cache has an answer, although a transaction changed the store (%s)", name)
		}
	}
}
