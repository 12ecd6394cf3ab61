package history

import (
	"maps"
	"slices"

	"example.com/sluice/internal/testkit"
)

// tally counts operations and faults by name.
type tally struct{ testkit.Tally }

// stagedChanges is the name under which a tally counts the changes that were staged and then succeeded.
const stagedChanges = "staged"

// addHistory counts each operation under its outcome, and each success also under its kind.
func (t *tally) addHistory(history []operation) {
	for _, o := range history {
		t.Add("operations")
		t.Add(string(o.result.outcome))
		if o.result.outcome != done {
			continue
		}
		t.Add(string(o.request.kind))
		if o.staged {
			t.Add(stagedChanges)
		}
	}
}

// lacks returns the names of what has happened too rarely for a run to mean anything.
func (t *tally) lacks(faults []fault) (names []string) {
	const enough = 3
	least := map[string]int{
		stagedChanges: enough, string(preconditionFailed): enough, string(notFound): enough, string(unknown): 1,
	}
	for _, k := range mix {
		least[string(k)] = enough
	}
	for _, f := range faults {
		least[f.name] = 1
	}
	for _, name := range slices.Sorted(maps.Keys(least)) {
		if t.Count(name) < least[name] {
			names = append(names, name)
		}
	}
	return names
}
