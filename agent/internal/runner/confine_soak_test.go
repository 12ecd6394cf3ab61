//go:build soak

package runner

import (
	"strings"
	"testing"

	"example.com/sluice/guestfs"
	"example.com/sluice/internal/testkit/hostile"
)

func TestSoakNoEscapeByForce(t *testing.T) {
	host := hostile.NewHost(t)
	for _, race := range hostile.Naive() {
		f := host.Force(t, race, 1, func(f hostile.Figures) bool { return f.Attempts >= 20_000 })
		if t.Logf("naive %s: %v", race.Name, f); f.Escapes == 0 {
			t.Errorf("the naive %s was not caught, so this run shows nothing", race.Name)
		}
	}
	// The cheap operations get the most attempts. Each of these is raced with and without following links.
	attempts := map[string]int{
		"read": 50_000, "read live": 175_000, "write": 40_000, "make parents": 20_000, "walk": 20_000,
		"list": 25_000, "search": 60_000, "watch": 5_000, "list blocks": 40_000, "apply a delta": 50_000,
		"merge": 5_000, "replace": 5_000, "move": 5_000,
	}
	total := force(t, host, openRace, 19_000_000).Attempts
	for _, race := range races(t) {
		total += force(t, host, race, attempts[strings.TrimSuffix(race.Name, followingLinks)]).Attempts
	}
	if total < 20_000_000 {
		t.Errorf("only %d attempts were made", total)
	}
}

// openRace spends all its time where a read is most exposed: between the look at a
// name and its opening.
var openRace = hostile.Race{
	Name:  "open",
	Swaps: swapsOf("dir/dir/file", hostile.LinkToFile, hostile.FIFO),
	Attempt: func(root string, _ func()) error {
		dir, err := guestfs.OpenRoot(root + "/dir/dir")
		if err != nil {
			return err
		}
		defer dir.Close()
		file, _, err := dir.Open("file")
		if err != nil {
			return err
		}
		return file.Close()
	},
}
