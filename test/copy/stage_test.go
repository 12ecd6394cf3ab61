package copy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestStage(t *testing.T) {
	w := start(t, rig.Options{})
	stage := func(s site, args string) rig.Result {
		treetest.Plant(s, s.local, "f=F", "d/a=A", "e/f=E")
		return s.sluice(append([]string{"stage", s.box}, strings.Fields(args)...)...)
	}
	for args, want := range map[string]string{
		"d/a":         "inputs/a=A",
		"f d/a":       "inputs/a=A inputs/f=F",
		"d":           "inputs/d/a=A",
		"d/.":         "inputs/a=A",
		"f --replace": "inputs/f=F",
	} {
		w.run("makes a private folder for "+args, func(s site) {
			if os.Geteuid() == 0 {
				s.must(os.Chown(s.guest, 1000, 2000))
			}
			stage(s, args).OK()
			treetest.Holds(s, s.guest, strings.Fields(want)...)
			s.hasMode(0o700, s.guest, "inputs")
			s.ownedBy(s.guest, s.stat(s.guest).Uid, s.stat(s.guest).Gid)
		})
	}
	w.run("a folder that exists keeps its mode and files", func(s site) {
		treetest.Plant(s, s.guest, "inputs/k=K", "inputs/f->k")
		stage(s, "f").OK()
		stage(s, "f d/a").OK()
		treetest.Holds(s, s.guest, "inputs/a=A", "inputs/f=F", "inputs/k=K")
		s.hasMode(0o755, s.guest, "inputs")
		stage(s, "f --replace").OK()
		treetest.Holds(s, s.guest, "inputs/f=F")
	})
	w.run("another folder", func(s site) {
		stage(s, "f --dir /work/in").OK()
		treetest.Holds(s, s.guest, "work/in/f=F")
		s.hasMode(0o755, s.guest, "work")
		s.hasMode(0o700, s.guest, "work/in")
	})
	w.run("all or nothing", func(s site) {
		stage(s, "f e/f").Fails(1, copywork.InvalidRequest, "same name")
		stage(s, "f absent").Fails(1, copywork.NotFound, "absent")
		treetest.Holds(s, s.guest)
	})
}

func TestCollect(t *testing.T) {
	w := start(t, rig.Options{})
	w.run("regular files only", func(s site) {
		treetest.Plant(s, s.guest, "outputs/a=A", "outputs/s/twin=>outputs/a", "outputs/link->a", "outputs/fifo|", "outputs/empty/", "other/b=B")
		treetest.Plant(s, s.local, "got/k=K")
		s.sluice("collect", s.box, "got", "--strict").Fails(1, copywork.NotRegular)
		s.skipped(s.sluice("collect", "--json", s.box, "got"), "fifo:not_regular", "link:symlink")
		s.sluice("collect", s.box, "new/dir", "--dir", "/other").OK()
		treetest.Holds(s, s.local, "got/a=A", "got/k=K", "got/s/twin=A", "new/dir/b=B")
	})
	for layout, reason := range map[string]copywork.Code{
		"k=K": copywork.NotFound, "real/k=K outputs->real": copywork.Symlink, "outputs=file": copywork.NotADirectory,
	} {
		w.run("no folder: "+string(reason), func(s site) {
			treetest.Plant(s, s.guest, strings.Fields(layout)...)
			s.skipped(s.sluice("collect", "--json", s.box, "got"), "/outputs:"+string(reason))
			treetest.Holds(s, s.local, "got/")
		})
	}
	w.run("only the guest is forgiven", func(s site) {
		treetest.Plant(s, s.guest, "outputs/a=A")
		treetest.Plant(s, s.local, "file=old")
		s.sluice("collect", s.box, "file").Fails(1, copywork.NotADirectory)
		s.sluice("collect", "absent", "got").Fails(1, copywork.SandboxNotFound)
		treetest.Holds(s, s.local, "file=old")
	})
	w.run("detached, and fetched when the sandbox is gone", func(s site) {
		treetest.Plant(s, s.guest, "outputs/a=A")
		want := testkit.Snap(s, filepath.Join(s.guest, "outputs"))
		id := s.sluice("collect", "--detach", s.box).OK().Line()
		s.must(os.RemoveAll(s.guest))
		s.sluice("work", "get", id, "got").OK()
		testkit.Same(s, testkit.Snap(s, filepath.Join(s.local, "got")), want)
	})
}
