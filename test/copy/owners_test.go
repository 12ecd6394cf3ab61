package copy

import (
	"os"
	"path/filepath"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestOwners(t *testing.T) {
	testkit.NeedRoot(t)
	r := start(t, rig.Options{})
	layout := []string{"d/script=#!", "d/link->script", "d/s/twin=>d/script"}
	inWorkspace(r, "files belong to the sandbox's user", func(s workspace) {
		treetest.Plant(s, s.Local, layout...)
		s.Must(os.Chown(s.Guest, 1000, 2000))
		s.inward().cp("d new/parents/d").OK()
		s.inward().cp("d/script other/script").OK()
		s.unpack(treetest.Tar(s, nil, "un/listed/a=A"), "/").OK()
		s.ownedBy(s.Guest, 1000, 2000)
		s.outward().cp("new back").OK()
		s.ownedBy(s.Local, 0, 0)
	})
	bothWays(r, "--owner keeps the mode, and leaves what exists", func(t transfer) {
		treetest.Plant(t, t.src, layout...)
		t.Must(os.Chmod(filepath.Join(t.src, "d/script"), 0o755))
		t.cp("d/. ", "--owner", "12:34").OK()
		t.cp("d/script s/new/script", "--owner", "12:34").OK()
		t.hasMode(0o755, t.dst, "script")
		t.hasMode(0o755, t.dst, "s/new/script")
		for _, name := range []string{"script", "link", "s"} {
			t.ownedBy(filepath.Join(t.dst, name), 12, 34)
		}
		if t.Stat(t.dst).Uid != 0 {
			t.Error("the destination changed owners")
		}
	})
}

func TestWithoutRoot(t *testing.T) {
	t.Parallel()
	r := rig.StartUnprivileged(t)
	bothWays(r, "read-only directories, again and again", func(t transfer) {
		source := filepath.Join(t.src, "d")
		plantVariety(t, source)
		t.Must(os.Chmod(source, 0o555))
		rig.ChownToNobody(t, t.src, t.dst)
		for _, again := range [][]string{{"d "}, {"d "}, {"d ", "--replace"}} {
			t.skipped(t.cp(again[0], again[1:]...))
			t.arrived("d")
		}
		t.cp("d/. d").OK()
		t.hasMode(0o555, t.dst, "d")
		t.cp("d new/parents/d").OK()
		t.cp("d/. new").OK()
		testkit.Same(t, testkit.Snap(t, filepath.Join(t.dst, "new/parents/d")), testkit.Snap(t, source))
		testkit.Same(t, testkit.Snap(t, filepath.Join(t.dst, "new/locked")), testkit.Snap(t, filepath.Join(source, "locked")))
	})
	bothWays(r, "a directory that is read-only no longer", func(t transfer) {
		treetest.Plant(t, t.src, "d/a=new")
		treetest.Plant(t, t.dst, "d/a=old")
		t.Must(os.Chmod(filepath.Join(t.dst, "d"), 0o555))
		rig.ChownToNobody(t, t.src, t.dst)
		t.cp("d/. d").Fails(1, copywork.PermissionDenied)
		t.cp("d ").OK()
		t.arrived("d")
	})
	bothWays(r, "another owner is refused, not feigned", func(t transfer) {
		treetest.Plant(t, t.src, "f=F", "d/a=A", "empty/")
		rig.ChownToNobody(t, t.src, t.dst)
		for _, name := range []string{"f", "d", "empty"} {
			t.cp(name+" new/x", "--owner", "12:34").Fails(1, copywork.PermissionDenied, "12:34", "CAP_CHOWN")
		}
		treetest.Holds(t, t.dst)
	})
	inWorkspace(r, "a sandbox of another user", func(s workspace) {
		testkit.NeedRoot(s)
		treetest.Plant(s, s.Local, "f=F")
		s.Must(os.Chmod(s.Guest, 0o777))
		s.inward().cp("f f").Fails(1, copywork.PermissionDenied, "0:0", "--owner")
		treetest.Holds(s, s.Guest)
		s.inward().cp("f f", "--owner", "65534:65534").OK()
	})
	bothWays(r, "--include enters no directory that it cannot match in", func(t transfer) {
		treetest.Plant(t, t.src, "d/src/a=A", "d/closed/b=B")
		rig.ChownToNobody(t, t.src, t.dst)
		t.Must(os.Chmod(filepath.Join(t.src, "d/closed"), 0))
		t.cp("d d", "--include", "src/*").OK()
		treetest.Holds(t, t.dst, "d/src/a=A")
	})
	inWorkspace(r, "a file in a directory that cannot be listed", func(s workspace) {
		treetest.Plant(s, s.Local, "closed/a=A", "closed/b=B")
		rig.ChownToNobody(s, s.Guest, s.Local)
		s.Must(os.Chmod(filepath.Join(s.Local, "closed"), 0o111))
		s.inward().cp("closed/a one").OK()
		s.inward().cp("closed/a closed/b two").OK()
		treetest.Plant(s, s.Local, "other/a/deep=")
		s.inward().cp("closed/a other/. none", "--include", "**/absent").Fails(1, copywork.NotFound)
		s.inward().cp("closed/a closed all").Fails(1, copywork.PermissionDenied)
		treetest.Holds(s, s.Guest, "one=A", "two/a=A", "two/b=B")
	})
	inWorkspace(r, "what cannot be removed is not hidden", func(s workspace) {
		testkit.NeedRoot(s)
		treetest.Plant(s, s.Guest, "d/theirs/a=A")
		rig.ChownToNobody(s, s.Guest)
		s.Must(os.Chown(s.Guest+"/d/theirs", 0, 0))
		r := s.Sluice("rm", "-r", "--json", s.Box+":/d").
			Fails(1, copywork.Partial, "permission denied", "1 files", "/unremoved-").
			Receipt()
		treetest.Holds(s, s.Guest, "unremoved-"+r.ID+"/theirs/a=A")
	})
	inWorkspace(r, "what cannot be read fails cp and is skipped by collect", func(s workspace) {
		treetest.Plant(s, s.Guest, "outputs/a=A", "outputs/closed/b=B", "outputs/secret=S")
		rig.ChownToNobody(s, s.Guest, s.Local)
		s.Must(os.Chmod(filepath.Join(s.Guest, "outputs/closed"), 0))
		s.Must(os.Chmod(filepath.Join(s.Guest, "outputs/secret"), 0))
		s.outward().cp("outputs got").Fails(1, copywork.PermissionDenied, "closed")
		treetest.Holds(s, s.Local)
		s.skipped(s.Sluice("collect", "--json", s.Box, "got"), "closed:permission_denied", "secret:permission_denied")
		treetest.Holds(s, s.Local, "got/a=A")
	})
}
