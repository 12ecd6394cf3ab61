package storage

import (
	"fmt"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestSyncSurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		s := newFixture(t)
		for _, version := range []string{"v1", "v2"} {
			s.Sluice("sync", "--delete", version, "box:/tree").OK()
			s.Sluice("sync", "--delete", "box:/tree", s.local).OK()
			s.cutPower()
			for _, synced := range []string{s.Box + "/tree", s.local} {
				testkit.Same(t, contents(t, synced), contents(t, s.Path(version)))
			}
			s.restart()
		}
		// Once the plan is journaled, so must its list of what to delete be.
		s.Arm(t, "agent.planned")
		client := rig.Launch(t, s.Command("sync", "--delete", "v1", "box:/tree"))
		s.AwaitStep(t, "agent.planned")
		s.cutPower()
		s.Release("agent.planned")
		s.restart()
		client.Wait().OK()
		testkit.Same(t, contents(t, s.Box+"/tree"), contents(t, s.Path("v1")))
	})
}

// A tree of so many files is synced with its whole filesystem.
func TestManyFilesSurviveAPowerCut(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		s := newFixture(t)
		for i := range 500 {
			testkit.WriteFile(t, s.Path(fmt.Sprintf("many/%d/%d", i/50, i)), fmt.Sprint(i))
		}
		s.Sluice("cp", "many", "box:/many").OK()
		s.Sluice("cp", "box:/many", s.local).OK()
		s.cutPower()
		for _, copied := range []string{s.Box, s.local} {
			testkit.Same(t, contents(t, copied+"/many"), contents(t, s.Path("many")))
		}
	})
}
