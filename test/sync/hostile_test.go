package sync

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/hostile"
	"example.com/sluice/test/internal/rig"
)

// meetTrees has each tree stand in a guest where a sync reads, writes and deletes.
func meetTrees(r *rig.Rig, trees []hostile.Tree) {
	for _, tree := range trees {
		bothWays(r, tree.Name, func(t transfer) {
			host := hostile.NewHost(t)
			if t.in {
				t.writesOver(host, tree)
			} else {
				t.readsPast(host, tree)
			}
			host.Untouched(t)
		})
	}
}

func (t transfer) writesOver(host *hostile.Host, tree hostile.Tree) {
	t.plant("file=new dir/file=new", "")
	for _, name := range []string{"file", "dir", "extra", "extras/dir"} {
		tree.Plant(t, host, filepath.Join(t.dst, name))
	}
	if tree.Kind == hostile.Mount {
		t.run("--delete").Fails(1, copywork.MountBoundary)
		t.counted(t.sync("--delete", "--exclude", "file", "--exclude", "dir"), 0, 0)
		return
	}
	t.counted(t.sync("--delete"), 2, 3)
	t.matches()
}

func (t transfer) readsPast(host *hostile.Host, tree hostile.Tree) {
	t.plant("a=1", "dir/file=mine")
	tree.Plant(t, host, t.src+"/dir")
	result := t.run("--delete", "--checksum", "--json")
	if tree.Kind == hostile.Leased {
		result.Fails(75, copywork.Busy)
	} else {
		result.OK()
	}
	if tree.Kind == hostile.Leased || result.Receipt().SkippedTotal > 0 {
		if testkit.ReadFile(t, t.dst+"/dir/file") != "mine" {
			t.Error("what was skipped was not spared")
		}
	} else if target, _ := os.Readlink(t.dst + "/dir"); strings.Contains(target, "/") {
		t.Errorf("it was neither skipped nor harmless: %s", result.Stdout)
	}
	host.Untouched(t, result.Stdout, result.Stderr)
}

func TestHostileTrees(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	meetTrees(r, hostile.Ordinary())
	bothWays(r, "the guest's top is a link", func(t transfer) {
		host, top := hostile.NewHost(t), t.dst
		if !t.in {
			top = t.src
			t.Must(os.Remove(top))
		}
		hostile.LinkToDir.Plant(t, host, top)
		t.run("--delete").Fails(1, copywork.Symlink)
		host.Untouched(t)
	})
}

func TestMountsAndDevices(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() { meetTrees(rig.Start(t, rig.Options{}), hostile.Privileged()) })
}

func TestLinksOnTheClientsDisk(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	p, host := newTransfer(r.NewWorkspace(t), false), hostile.NewHost(t)
	p.plant("dir/file=new up->../x through->mine/file", "through/x=0")
	for _, name := range []string{"dir", "extra", "mine"} {
		hostile.LinkToDir.Plant(t, host, p.dst+"/"+name)
	}
	// That "through" would lead out shows only when it has arrived. Its namesake must be spared even so.
	p.counted(p.sync("--delete", "--exclude", "mine"), 1, 1, "through:symlink", "up:symlink")
	p.holds("dir/file=new through/x=0 mine->" + host.Dir)
	p.sync("--delete", "--unsafe-links")
	p.matches()
	host.Untouched(t)
}

func TestWithoutRoot(t *testing.T) {
	t.Parallel()
	r := rig.StartUnprivileged(t)
	plant := func(t transfer, src, dst string) {
		t.plant(src, dst)
		rig.ChownToNobody(t, filepath.Dir(t.src), filepath.Dir(t.dst))
	}
	bothWays(r, "a source that cannot be listed whole deletes nothing", func(t transfer) {
		plant(t, "a=1 d/b=1", "d/b=0 x=0")
		for _, mode := range []os.FileMode{0, 0o400, 0o100} {
			t.Must(os.Chmod(t.src+"/d", mode))
			t.refuses(copywork.PermissionDenied, "d", "--delete")
		}
	})
	bothWays(r, "nor does a file that cannot be read", func(t transfer) {
		plant(t, "a=1", "a=0 x=0")
		t.Must(os.Chmod(t.src+"/a", 0))
		t.refuses(copywork.PermissionDenied, "a", "--delete", "--checksum")
	})
	bothWays(r, "read-only directories", func(t transfer) {
		plant(t, "stays/a=1 stays/file=1 stays/dir/b=1", "stays/x=0 stays/file/x=0 stays/dir=0 goes/deep/x=0")
		rig.Run(t, rig.Command("chmod", nil, "-R", "a-w", t.src, t.dst)).OK()
		t.counted(t.sync("--delete"), 3, 5)
		t.matches()
		if mode := t.Stat(t.dst).Mode & 0o777; mode != 0o555 {
			t.Errorf("the top has mode %o", mode)
		}
	})
}

func TestAListingPastALimitDeletesNothing(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{AgentConfig: "[limits]\nmax_entries = 3"})
	p := newTransfer(r.NewWorkspace(t), false)
	p.plant("a=1 b=1 c=1 d=1", "d=0 x=0")
	p.refuses(copywork.LimitExceeded, "max_entries", "--delete")
}
