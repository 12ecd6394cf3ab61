package batch

import (
	"maps"
	"sync"
)

// Counts says how many records each group has gained since its oldest were last deleted. The zero value is ready to use.
type Counts[Group comparable] struct {
	mu     sync.Mutex
	counts map[Group]int
}

// Add counts one more record of a group.
func (c *Counts[Group]) Add(group Group) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = map[Group]int{}
	}
	c.counts[group]++
}

// Take returns the groups that have gained at least the given number of records, and starts their counts anew.
func (c *Counts[Group]) Take(least int) (groups []Group) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.counts, func(group Group, count int) bool {
		if count >= least {
			groups = append(groups, group)
		}
		return count >= least
	})
	return groups
}
