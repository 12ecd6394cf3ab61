//go:build releases

package compatibility

import (
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// The first release knows no conditions, so it must not get to run a work that has one.
func TestTheFirstReleaseOpensAQueueOnlyWithoutConditionalWork(t *testing.T) {
	t.Parallel()
	release, today := buildRelease(t, released[0]), version{"today", rig.ModuleDir(), rig.Bin(t)}
	s := newFixture(t, today, today)
	host := s.addHost("host", today)
	write := s.command("write", "--create", "box:/file")
	write.Stdin = strings.NewReader("new")
	rig.Run(t, write).OK()
	testkit.Eventually(t, "the released agent can open the queue", func() bool {
		host.Stop().OK()
		s.UseDaemons(release.bin)
		host.Launch(host.Command())
		linked := func() bool { return strings.Contains(host.Log(), "linked to the hub") }
		testkit.Eventually(t, "the agent links or exits", func() bool { return linked() || host.Exited() })
		if linked() {
			return true
		}
		s.startHost(host, today) // It was stopped before it had retired the work.
		return false
	})
	host.Stop().OK()

	path := filepath.Join(host.StateDir, "queue.db")
	s.UseDaemons(release.bin)
	for _, version := range []string{"2", "3", "4"} {
		testkit.WriteFile(t, path, queueOfVersion(t, version))
		rig.Contains(t, rig.Run(t, host.Command()).Stderr, "has format version "+version)
		holds(t, path, queueOfVersion(t, version))
	}
}
