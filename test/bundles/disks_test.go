package bundles

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestAGuestCannotChangeWhatItSharesWithTheCache(t *testing.T) {
	for filesystem, clones := range map[string]bool{"xfs": true, "btrfs": true, "ext4": false} {
		t.Run(filesystem, func(t *testing.T) {
			t.Parallel()
			testkit.InMountNamespace(t, func() {
				disk := rig.MountImage(t, filesystem)
				testkit.Must(t, os.Mkdir(disk+"/sandboxes", 0o755))
				s := startIn(t, rig.Options{AgentConfig: fmt.Sprintf("cache_dir = %q", disk+"/cache")}, disk+"/sandboxes")
				source := s.plantTree()
				id, file := s.create("tree"), s.createFile(large)
				s.Sluice("bundle", "place", id, "box:/vandal").OK()
				s.placeFile(file, large)

				before := rig.FreeBytes(t, disk)
				s.Sluice("bundle", "place", id, "box:/a", "box:/b").OK()
				s.Sluice("bundle", "place", file, "box:/c", "box:/d").OK()
				if used := before - rig.FreeBytes(t, disk); (used < mib) != clones {
					t.Errorf("four copies took %d bytes", used)
				}

				overwrite(t, s.Box+"/vandal/large", 0)
				overwrite(t, s.Box+"/vandal/a", 0)
				overwrite(t, s.Box+"/c", mib)
				s.Sluice("bundle", "place", id, "box:/later").OK()
				s.placeFile(file, large)
				for _, name := range []string{"a", "b", "later"} {
					s.sameContents(s.Box+"/"+name, source)
				}
				s.holds(s.Box+"/d", large)
				rig.Equal(t, "misses", s.uses("miss"), 2)

				// A clone reads nothing, so the damage must be noticed before it.
				overwrite(t, disk+"/cache/sluice-bundle-"+file+"/data", mib/2)
				s.placeFile(file, large)
				rig.Equal(t, "damaged entries", s.uses("damaged"), 1)

				s.Agent.Stop().OK()
				s.configure(fmt.Sprintf("cache_dir = %q\n[limits]\nmax_bytes = \"1MiB\"", disk+"/cache"))
				s.Agent.Start()
				s.Sluice("bundle", "place", file, "box:/beyond").Fails(1, copywork.LimitExceeded, "max_bytes")
			})
		})
	}
}

func TestAFullCacheDiskFailsNoCopy(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		disk := testkit.TempDir(t)
		testkit.Mount(t, "tmpfs", disk, "tmpfs", 0, "size=4m,mode=0755")
		testkit.Must(t, os.Mkdir(disk+"/sandboxes", 0o755))
		const settings = "cache_dir = %q\ncache_bytes = \"1GiB\"\n[limits]\nmin_free_bytes = \"1.25MiB\""
		s := startIn(t, rig.Options{AgentConfig: fmt.Sprintf(settings, disk+"/cache")}, disk+"/sandboxes")
		testkit.Mount(t, testkit.TempDir(t), s.Box, "", unix.MS_BIND, "") // The sandbox "box" has another disk.
		cached := func() int { return len(names(t, disk+"/cache")) }

		// The floor leaves room for two entries.
		for range 3 {
			s.placeFile(s.createFile(large), large)
		}
		rig.Equal(t, "the entries", cached(), 2)

		// When something else fills the disk, the cache gives its space back.
		testkit.WriteFile(t, disk+"/filler", strings.Repeat("x", 3*mib/2))
		testkit.Eventually(t, "an entry is evicted", func() bool { return cached() == 1 })
		testkit.Must(t, os.Remove(disk+"/filler"))

		// The size of a tar from a pipe is not known until it has arrived.
		create := s.Command("bundle", "create", "-")
		create.Stdin = bytes.NewReader(treetest.Tar(t, nil, "a="+large, "b="+large, "c="+large))
		s.Sluice("bundle", "place", rig.Run(t, create).OK().Line(), "box:/piped").OK()
		treetest.Holds(t, s.Box+"/piped", "a="+large, "b="+large, "c="+large)
		rig.Contains(t, s.Agent.Log(), "min_free_bytes")
		rig.Equal(t, "the entries", cached(), 0)

		// This sandbox shares the cache's disk, which has room for one copy but not for two.
		twice := strings.Repeat(large, 2)
		neighbor := s.Agent.Sandbox("neighbor")
		s.Sluice("bundle", "place", s.createFile(twice), "neighbor:/f").OK()
		s.holds(neighbor+"/f", twice)

		testkit.Must(t, os.RemoveAll(disk+"/cache"))
		s.placeFile(s.createFile(large), large)
		rig.Equal(t, "bypasses", s.uses("bypassed"), 3)
	})
}
