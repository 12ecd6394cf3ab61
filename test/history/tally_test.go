package history

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// tally counts operations and faults by name.
type tally map[string]int

// stagedChanges is the name under which a tally counts the changes that were staged and then succeeded.
const stagedChanges = "staged"

// add counts each operation under its outcome, and each success also under its kind.
func (t tally) add(history []operation) {
	for _, o := range history {
		t["operations"]++
		t[string(o.result.outcome)]++
		if o.result.outcome != done {
			continue
		}
		t[string(o.request.kind)]++
		if o.staged {
			t[stagedChanges]++
		}
	}
}

// lacks returns the names of what has happened too rarely for a run to mean anything.
func (t tally) lacks(faults []fault) (names []string) {
	const enough = 3
	least := tally{stagedChanges: enough, string(preconditionFailed): enough, string(notFound): enough, string(unknown): 1}
	for _, k := range mix {
		least[string(k)] = enough
	}
	for _, f := range faults {
		least[f.name] = 1
	}
	for _, name := range slices.Sorted(maps.Keys(least)) {
		if t[name] < least[name] {
			names = append(names, name)
		}
	}
	return names
}

func (t tally) String() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(t)) {
		fmt.Fprintf(&text, "\n%7d %s", t[name], name)
	}
	return text.String()
}
