package storage

import (
	"testing"

	"example.com/sluice/internal/testkit"
)

// The cache is never synced, so a power cut can leave an entry that has its name but not its bytes.
func TestABundleAndItsCopiesSurviveAPowerCut(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		s := newFixture(t)
		s.Sluice("bundle", "create", "large", "--name", "uploaded").OK()
		s.Sluice("bundle", "place", "uploaded", "box:/before").OK()
		s.Sluice("bundle", "create", "box:/before", "--name", "copied").OK()
		s.cutPower()
		s.restart()
		s.Sluice("bundle", "place", "uploaded", "box:/after").OK()
		s.Sluice("bundle", "get", "uploaded", "uploaded").OK()
		s.Sluice("bundle", "get", "copied", "copied").OK()
		for _, path := range []string{s.Box + "/before", s.Box + "/after", s.Path("uploaded"), s.Path("copied")} {
			testkit.Same(t, testkit.Snap(t, path), testkit.Snap(t, s.Path("large")))
		}
	})
}
