package storage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// rigOn starts a hub, and an agent whose sandbox "box" is in the directory sandboxes.
func rigOn(t *testing.T, sandboxes string, opts rig.Options) *rig.Rig {
	opts.NoAgent = true
	r := rig.Start(t, opts)
	r.SetUpAgent(testkit.TempDir(t), sandboxes)
	r.Agent.Start()
	return r
}

func TestASecondSyncToAFilesystemOfWholeSecondsSendsNothing(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		coarse := newDisk(t, "-I", "128").dir // such small inodes have no room for nanoseconds
		r := rigOn(t, coarse, rig.Options{})
		fineBox := r.Agent.Sandbox("fine")
		testkit.Mount(t, "tmpfs", fineBox, "tmpfs", 0, "")
		for _, c := range []struct{ source, from, to string }{
			{r.Path("src"), "src", "box:/dst"},
			{fineBox + "/src", "fine:/src", coarse + "/local"},
		} {
			treetest.Plant(t, c.source, "a=A", "sub/b=B", "link->a")
			edited := filepath.Join(c.source, "a")
			for _, step := range []struct {
				mtime time.Time
				files int64
			}{
				{time.Unix(1e9, 123456789), 2},
				{time.Unix(1e9, 123456789), 0},
				{time.Unix(1e9+1, 5), 1},
			} {
				testkit.Must(t, os.Chtimes(edited, step.mtime, step.mtime))
				if got := r.Sluice("sync", "--json", c.from, c.to).OK().Receipt().Files; got != step.files {
					t.Errorf("the sync to %s sent %d files, want %d", c.to, got, step.files)
				}
			}
			if changes := r.Sluice("sync", "--json", "-n", c.from, c.to).OK().Receipt().Changes; len(changes) > 0 {
				t.Errorf("%s still differs: %+v", c.to, changes)
			}
		}

		// Whole seconds in the destination's times do not make its filesystem a coarse one.
		treetest.Plant(t, r.Path("one"), "a=1")
		treetest.Plant(t, fineBox, "dst/a=2")
		testkit.Must(t, os.Chtimes(r.Path("one/a"), time.Time{}, time.Unix(1e9, 5e8)))
		testkit.Must(t, os.Chtimes(fineBox+"/dst/a", time.Time{}, time.Unix(1e9, 0)))
		r.Sluice("sync", "one", "fine:/dst").OK()
		treetest.Holds(t, fineBox+"/dst", "a=1")
	})
}

func TestADirectoryOfAnOverlaysLowerLayerIsRemoved(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		layers := mountSmall(t, testkit.TempDir(t))
		treetest.Plant(t, layers, "lower/app/main=M", "lower/app/lib/deep/util=U", "lower/kept=K", "upper/", "work/")
		r := rigOn(t, testkit.TempDir(t), rig.Options{})
		options := fmt.Sprintf("lowerdir=%[1]s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work,redirect_dir=off", layers)
		testkit.Mount(t, "overlay", r.Box, "overlay", 0, options)
		r.Sluice("mv", "box:/app", "box:/moved").Fails(1, copywork.Unsupported, "came with the image")
		if got := r.Sluice("rm", "-r", "--json", "box:/app").OK().Receipt(); got.Files != 2 {
			t.Errorf("the receipt counts %d files", got.Files)
		}
		treetest.Holds(t, r.Box, "kept=K")
	})
}

// fillForGood takes every free block of dir's filesystem, root's reserve included.
func fillForGood(t *testing.T, dir string) {
	f, err := os.CreateTemp(dir, "filler")
	testkit.Must(t, err)
	defer f.Close()
	for offset, size := int64(0), int64(1<<20); size >= 4096; {
		if unix.Fallocate(int(f.Fd()), 0, offset, size) == nil {
			offset += size
		} else {
			size /= 2
		}
	}
	// A few blocks may be left that only a directory can get.
	for err == nil {
		_, err = os.MkdirTemp(dir, "filler")
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("the disk is not full: %v", err)
	}
}

func TestASyncThatOnlyDeletesWorksOnAFullDisk(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		full := newDisk(t).dir
		r := rigOn(t, full, rig.Options{})
		roomyBox := mountSmall(t, r.Agent.Sandbox("roomy"))
		syncs := []struct{ source, from, to, destination string }{
			{r.Path("src"), "src", "box:/dst", r.Box + "/dst"},
			{roomyBox + "/src", "roomy:/src", full + "/local", full + "/local"},
		}
		for _, c := range syncs {
			treetest.Plant(t, c.source, "kept=K", "old=O", "sub/kept=K", "sub/deep/old=O", "sub/deep/kept=K", "gone/old=O")
			r.Sluice("sync", c.from, c.to).OK()
		}
		for _, c := range syncs {
			for _, name := range []string{"old", "sub/deep/old", "gone"} {
				testkit.Must(t, os.RemoveAll(filepath.Join(c.source, name)))
			}
			fillForGood(t, full)

			// A sync that also sends something still changes nothing.
			before := testkit.Snap(t, c.destination).Below()
			testkit.WriteFile(t, c.source+"/new", "N")
			r.Sluice("sync", "--delete", c.from, c.to).Fails(1, copywork.NoSpace)
			testkit.Same(t, testkit.Snap(t, c.destination).Below(), before)
			testkit.Must(t, os.Remove(c.source+"/new"))

			if got := r.Sluice("sync", "--delete", "--json", c.from, c.to).OK().Receipt().Deleted; got != 4 {
				t.Errorf("the sync to %s deleted %d entries, want 4", c.to, got)
			}
			testkit.Same(t, testkit.Snap(t, c.destination).Below(), testkit.Snap(t, c.source).Below())
		}
	})
}

func TestALimitThatATreeHitsNamesTheFile(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		opts := rig.Options{AgentConfig: "[limits]\nmax_bytes = \"7MiB\"\nmin_free_bytes = \"3MiB\""}
		r := rigOn(t, mountSmall(t, testkit.TempDir(t)), opts)
		testkit.WriteFile(t, r.Path("tree/a/fits"), testkit.NoiseString(1, 3<<20))
		testkit.WriteFile(t, r.Path("tree/b/too-much"), testkit.NoiseString(2, 3<<20))
		// The disk has 8 MiB free, as df says before and after the copy.
		r.Sluice("cp", "tree", "box:/").Fails(1, copywork.NoSpace, "b/too-much", "has 8.0 MiB free", "3.0 MiB must stay free")
		testkit.WriteFile(t, r.Path("tree/b/too-much"), testkit.NoiseString(2, 5<<20))
		r.Sluice("cp", "tree", "box:/").Fails(1, copywork.LimitExceeded, "b/too-much", "max_bytes")

		testkit.WriteFile(t, r.Box+"/out/sparse", "")
		testkit.Must(t, os.Truncate(r.Box+"/out/sparse", 8<<20))
		r.Sluice("cp", "box:/out", "back").Fails(1, copywork.LimitExceeded, "at sparse", "max_bytes")
	})
}
