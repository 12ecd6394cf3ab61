package copy

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestPlacement(t *testing.T) {
	r := start(t, rig.Options{})
	for _, c := range []struct {
		name, paths, flag string
		before, after     string // layouts, separated by spaces
		code              copywork.Code
	}{
		{name: "file to a missing name", paths: "f x/y/g", after: "x/y/g=F"},
		{name: "file to a file", paths: "f g", before: "g=old twin=>g", after: "g=F twin=old"},
		{name: "file to a FIFO", paths: "f g", before: "g|", after: "g=F"},
		{name: "file to a dangling link", paths: "f g", before: "g->absent", after: "g=F"},
		{name: "file to a directory", paths: "f x", before: "x/k=K", after: "x/f=F x/k=K"},
		{name: "file to the top", paths: "f ", after: "f=F"},
		{name: "file to a link in a directory", paths: "f x", before: "x/f->k x/k=K", after: "x/f=F x/k=K"},
		{name: "file to a slash", paths: "f x/", after: "x/f=F"},
		{name: "file to a file with a slash", paths: "f g/", before: "g=old", code: copywork.NotADirectory},
		{name: "file below a file", paths: "f g/h", before: "g=old", code: copywork.NotADirectory},
		{name: "file onto a directory", paths: "f x", before: "x/f/", code: copywork.IsADirectory},
		{name: "file with a slash", paths: "f/ g", code: copywork.NotADirectory},
		{name: "nothing", paths: "absent x/y", code: copywork.NotFound},
		{name: "dir to a missing name", paths: "d x/y", after: "x/y/a=A x/y/s/b=B"},
		{name: "dir to a missing name with slashes", paths: "d/ x/", after: "x/a=A x/s/b=B"},
		{name: "dir to a directory", paths: "d x", before: "x/", after: "x/d/a=A x/d/s/b=B"},
		{name: "dir merges", paths: "d x", before: "x/d/a=old x/d/s/k=K", after: "x/d/a=A x/d/s/b=B x/d/s/k=K"},
		{name: "dir replaces", paths: "d x", flag: "--replace", before: "x/d/k=K x/k=K", after: "x/d/a=A x/d/s/b=B x/k=K"},
		{name: "dir to a file", paths: "d g", before: "g=old", code: copywork.NotADirectory},
		{name: "contents to a missing name", paths: "d/. x", after: "x/a=A x/s/b=B"},
		{name: "contents merge", paths: "d/. x", before: "x/a->k x/k=K", after: "x/a=A x/k=K x/s/b=B"},
		{name: "contents replace", paths: "d/. x", flag: "--replace", before: "x/k=K x/s=S", after: "x/a=A x/s/b=B"},
		{name: "contents replace nothing", paths: "d/. x", flag: "--replace", after: "x/a=A x/s/b=B"},
		{name: "contents to a file", paths: "d/. g", flag: "--replace", before: "g=old", code: copywork.NotADirectory},
		{name: "a merge that clashes with a file", paths: "d/. x", before: "x/a=old x/s=S", code: copywork.NotADirectory},
		{name: "a merge that clashes with a directory", paths: "d/. x", before: "x/a=old x/s/b/",
			code: copywork.IsADirectory},
		{name: "several", paths: "d f d/s/. x", after: "x/b=B x/d/a=A x/d/s/b=B x/f=F"},
		{name: "several to a file", paths: "d f g", before: "g=old", code: copywork.NotADirectory},
		{name: "several of one name", paths: "f e/f x", code: copywork.InvalidRequest},
		{name: "several contents", paths: "e/. o/. x", after: "x/f=O x/twin=E"},
	} {
		bothWays(r, c.name, func(t transfer) {
			treetest.Plant(t, t.src, "f=F", "d/a=A", "d/s/b=B", "e/f=E", "o/f=O", "o/twin=>e/f")
			treetest.Plant(t, t.dst, strings.Fields(c.before)...)
			before := testkit.Snap(t, t.dst)
			result := t.cp(c.paths, strings.Fields(c.flag)...)
			if c.code == "" {
				result.OK()
				treetest.Holds(t, t.dst, strings.Fields(c.after)...)
				return
			}
			result.Fails(1, c.code)
			after := testkit.Snap(t, t.dst)
			// Staging inside a directory moves its time.
			delete(before, "x")
			delete(after, "x")
			testkit.Same(t, after.Below(), before.Below())
		})
	}
}

func TestPlacementAtTheEdges(t *testing.T) {
	r := start(t, rig.Options{})
	bothWays(
		r,
		"parents are 0755 whatever the umask, and a directory that takes contents keeps its mode",
		func(t transfer) {
			treetest.Plant(t, t.src, "d/a=A")
			t.Must(os.Chmod(filepath.Join(t.src, "d"), 0o750))
			cmd := t.Command(t.cpArgs([]string{"d", "x/y/z"})...)
			cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `umask 077; exec "$@"`, "sh"}, cmd.Args...)
			rig.Run(t, cmd).OK()
			t.cp("d/. x").OK()
			t.hasMode(0o755, t.dst, "x")
			t.hasMode(0o755, t.dst, "x/y")
			t.hasMode(0o750, t.dst, "x/y/z")
			t.hasMode(0o644, t.dst, "x/y/z/a")
		},
	)
	inWorkspace(r, "a guest's link is replaced by a file and refused otherwise", func(s workspace) {
		treetest.Plant(s, s.Local, "f=F", "d/a=A")
		treetest.Plant(s, s.Guest, "k=K", "real/", "to-file->k", "to-dir->real")
		s.inward().cp("d to-dir").Fails(1, copywork.Symlink, "/to-dir", `"real"`)
		s.inward().cp("f to-dir/").Fails(1, copywork.Symlink, "/to-dir", `"real"`)
		s.outward().cp("to-file got").Fails(1, copywork.Symlink, "/to-file", `"k"`)
		s.inward().cp("f to-file").OK()
		s.inward().cp("f to-dir").Fails(1, copywork.Symlink, "/to-dir", `"real"`)
		treetest.Holds(s, s.Guest, "k=K", "real/", "to-file=F", "to-dir->real")
		treetest.Holds(s, s.Local, "f=F", "d/a=A")
	})
	inWorkspace(r, "the user's own links resolve", func(s workspace) {
		treetest.Plant(s, s.Local, "real/k=K", "mine->real", "alias->real/k")
		s.Sluice("cp", "mine", "alias", s.Box+":/").OK()
		treetest.Holds(s, s.Guest, "mine/k=K", "alias=K")
		s.Sluice("cp", s.Box+":/mine", "mine").OK()
		treetest.Holds(s, s.Local, "real/k=K", "real/mine/k=K", "mine->real", "alias->real/k")
	})
	inWorkspace(r, "dots and colons in local paths", func(s workspace) {
		treetest.Plant(s, s.Local, "d/s/a:b=1")
		s.Sluice("cp", "d/s/a:b", "d/s/..", s.Box+":x").OK()
		s.Sluice("cp", ".", s.Box+":x").OK()
		treetest.Holds(s, s.Guest, "x/a:b=1", "x/d/s/a:b=1")
	})
	inWorkspace(r, "a root is not replaced", func(s workspace) {
		treetest.Plant(s, s.Local, "d/a=A")
		treetest.Plant(s, s.Guest, "k=K")
		s.inward().cp("d/. ", "--replace").Fails(1, copywork.MountBoundary)
		treetest.Holds(s, s.Guest, "k=K")
	})
	inWorkspace(r, "usage", func(s workspace) {
		there := s.Box + ":/x"
		for _, args := range [][]string{
			{"cp", "a"}, {"cp", "a", "b"}, {"cp", "a", there, there}, {"cp", "a", there, "b"}, {"cp", "-", "a", there},
			{"cp", "--replace", "a", "b", there}, {"cp", "--owner", "root", "a", there},
			{"cp", "--compress", "gzip", "a", there},
			{"cp", "--detach", there, "a"}, {"cp", "--keep", "1h", "a", there}, {"cp", "--owner", "1:1", there, "-"},
			{"cp", "--detach", "--replace", there}, {"collect", s.Box}, {"collect", s.Box, "-"}, {"stage", s.Box},
		} {
			s.Sluice(args...).Fails(2, copywork.InvalidRequest)
		}
	})
}

func TestMounts(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		r := rig.Start(t, rig.Options{})
		bothWays(r, "are skipped in a source and block a replacement", func(t transfer) {
			for _, root := range []string{t.src, t.dst} {
				treetest.Plant(t, root, "data/k=K", "d/a=A", "d/bound/")
				testkit.Mount(t, filepath.Join(root, "data"), filepath.Join(root, "d/bound"), "", syscall.MS_BIND, "")
			}
			t.skipped(t.cp("d new"), "bound:mount_boundary")
			t.cp("data/. d", "--replace").Fails(1, copywork.MountBoundary)
			t.cp("data/. d/bound", "--replace").Fails(1, copywork.MountBoundary)
			treetest.Holds(t, t.dst, "data/k=K", "d/a=A", "d/bound/k=K", "new/a=A")
		})
	})
}
