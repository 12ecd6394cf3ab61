package testkit

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Tally counts events by their names. The zero Tally is ready for use, by several goroutines at once.
type Tally struct {
	mu     sync.Mutex
	counts map[string]int
}

// Add counts one event.
func (t *Tally) Add(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[name]++
}

// Count returns how often an event has happened.
func (t *Tally) Count(name string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[name]
}

// String lists the counts in order of name. Each begins a new line.
func (t *Tally) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(t.counts)) {
		fmt.Fprintf(&text, "\n%7d %s", t.counts[name], name)
	}
	return text.String()
}
