package storage

import (
	"fmt"
	"os"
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

func TestADeltaSurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		s := newFixture(t)
		old := testkit.NoiseString(1, 1<<20)
		for _, content := range []string{old, "inserted" + old} {
			testkit.WriteFile(t, s.Path("tree/file"), content)
			s.Sluice("sync", "tree", "box:/tree").OK()
			s.Sluice("sync", "box:/tree", s.local+"/tree").OK()
		}
		s.cutPower()
		for _, synced := range []string{s.Box + "/tree", s.local + "/tree"} {
			testkit.Same(t, contents(t, synced), contents(t, s.Path("tree")))
		}
	})
}

func TestADeltaClonesWhatHasNotChanged(t *testing.T) {
	for _, filesystem := range []string{"xfs", "btrfs"} {
		t.Run(filesystem, func(t *testing.T) {
			t.Parallel()
			testkit.InMountNamespace(t, func() {
				disk := rig.MountImage(t, filesystem)
				testkit.Must(t, os.Mkdir(disk+"/sandboxes", 0o755))
				r := rigOn(t, disk+"/sandboxes", rig.Options{})
				sync := func(content string) {
					testkit.WriteFile(t, r.Path("tree/file"), content)
					r.Sluice("sync", "tree", "box:/tree").OK()
					r.Sluice("sync", "box:/tree", disk+"/local").OK()
					for _, synced := range []string{r.Box + "/tree", disk + "/local"} {
						testkit.Same(t, contents(t, synced), contents(t, r.Path("tree")))
					}
				}
				old := testkit.NoiseString(1, 4<<20+1)
				sync(old)
				// With these links the old files keep their blocks, so only what the new files do not share takes space.
				testkit.Must(t, os.Link(r.Box+"/tree/file", disk+"/guest's"))
				testkit.Must(t, os.Link(disk+"/local/file", disk+"/user's"))
				before := rig.FreeBytes(t, disk)
				sync(old[:1<<20] + "edit" + old[1<<20+4:])
				if used := before - rig.FreeBytes(t, disk); used > 1<<20 {
					t.Errorf("two new files took %d bytes", used)
				}
				sync("nothing can be cloned after this" + old)
				for _, link := range []string{"/guest's", "/user's"} {
					rig.Equal(t, "the old file is unchanged", testkit.ReadFile(t, disk+link) == old, true)
				}
			})
		})
	}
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
