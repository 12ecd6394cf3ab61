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
	r := start(t, rig.Options{})
	stage := func(s workspace, args string) rig.Result {
		treetest.Plant(s, s.Local, "f=F", "d/a=A", "e/f=E")
		return s.Sluice(append([]string{"stage", s.Box}, strings.Fields(args)...)...)
	}
	for args, want := range map[string]string{
		"d/a":         "inputs/a=A",
		"f d/a":       "inputs/a=A inputs/f=F",
		"d":           "inputs/d/a=A",
		"d/.":         "inputs/a=A",
		"f --replace": "inputs/f=F",
	} {
		inWorkspace(r, "makes a private folder for "+args, func(s workspace) {
			if os.Geteuid() == 0 {
				s.Must(os.Chown(s.Guest, 1000, 2000))
			}
			stage(s, args).OK()
			treetest.Holds(s, s.Guest, strings.Fields(want)...)
			s.hasMode(0o700, s.Guest, "inputs")
			s.ownedBy(s.Guest, s.Stat(s.Guest).Uid, s.Stat(s.Guest).Gid)
		})
	}
	inWorkspace(r, "a folder that exists keeps its mode and files", func(s workspace) {
		treetest.Plant(s, s.Guest, "inputs/k=K", "inputs/f->k")
		stage(s, "f").OK()
		stage(s, "f d/a").OK()
		treetest.Holds(s, s.Guest, "inputs/a=A", "inputs/f=F", "inputs/k=K")
		s.hasMode(0o755, s.Guest, "inputs")
		stage(s, "f --replace").OK()
		treetest.Holds(s, s.Guest, "inputs/f=F")
	})
	inWorkspace(r, "another folder", func(s workspace) {
		stage(s, "f --dir /work/in").OK()
		treetest.Holds(s, s.Guest, "work/in/f=F")
		s.hasMode(0o755, s.Guest, "work")
		s.hasMode(0o700, s.Guest, "work/in")
	})
	inWorkspace(r, "all or nothing", func(s workspace) {
		stage(s, "f e/f").Fails(1, copywork.InvalidRequest, "same name")
		stage(s, "f absent").Fails(1, copywork.NotFound, "absent")
		treetest.Holds(s, s.Guest)
	})
}

func TestCollect(t *testing.T) {
	r := start(t, rig.Options{})
	inWorkspace(r, "regular files only", func(s workspace) {
		treetest.Plant(
			s,
			s.Guest,
			"outputs/a=A",
			"outputs/s/twin=>outputs/a",
			"outputs/link->a",
			"outputs/fifo|",
			"outputs/empty/",
			"other/b=B",
		)
		treetest.Plant(s, s.Local, "got/k=K")
		s.Sluice("collect", s.Box, "got", "--strict").Fails(1, copywork.NotRegular)
		s.skipped(s.Sluice("collect", "--json", s.Box, "got"), "fifo:not_regular", "link:symlink")
		s.Sluice("collect", s.Box, "new/dir", "--dir", "/other").OK()
		treetest.Holds(s, s.Local, "got/a=A", "got/k=K", "got/s/twin=A", "new/dir/b=B")
	})
	for layout, reason := range map[string]copywork.Code{
		"k=K": copywork.NotFound, "real/k=K outputs->real": copywork.Symlink, "outputs=file": copywork.NotADirectory,
	} {
		inWorkspace(r, "no folder: "+string(reason), func(s workspace) {
			treetest.Plant(s, s.Guest, strings.Fields(layout)...)
			s.skipped(s.Sluice("collect", "--json", s.Box, "got"), "/outputs:"+string(reason))
			treetest.Holds(s, s.Local, "got/")
		})
	}
	inWorkspace(r, "only the guest is forgiven", func(s workspace) {
		treetest.Plant(s, s.Guest, "outputs/a=A")
		treetest.Plant(s, s.Local, "file=old")
		s.Sluice("collect", s.Box, "file").Fails(1, copywork.NotADirectory)
		s.Sluice("collect", "absent", "got").Fails(1, copywork.SandboxNotFound)
		treetest.Holds(s, s.Local, "file=old")
	})
	inWorkspace(r, "detached, and fetched when the sandbox is gone", func(s workspace) {
		treetest.Plant(s, s.Guest, "outputs/a=A")
		want := testkit.Snap(s, filepath.Join(s.Guest, "outputs"))
		id := s.Sluice("collect", "--detach", s.Box).OK().Line()
		s.Must(os.RemoveAll(s.Guest))
		s.Sluice("work", "get", id, "got").OK()
		testkit.Same(s, testkit.Snap(s, filepath.Join(s.Local, "got")), want)
	})
}
