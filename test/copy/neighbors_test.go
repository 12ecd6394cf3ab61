package copy

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestACopyHarmsNothingBesideIt(t *testing.T) {
	r := start(t, rig.Options{})
	bothWays(r, "a shared directory stays shared", func(t transfer) {
		treetest.Plant(t, t.src, "d/tmp/a=", "d/locked/b=", "d/tmp/new/")
		treetest.Plant(t, t.dst, "d/tmp/", "d/locked/")
		t.Must(os.Chmod(t.src+"/d/tmp", 0o777))
		for name, mode := range map[string]fs.FileMode{"d": 0o775 | fs.ModeSetgid, "d/tmp": 0o777 | fs.ModeSticky,
			"d/locked": 0o555 | fs.ModeSticky} {
			t.Must(os.Chmod(filepath.Join(t.dst, name), mode))
		}
		t.cp("d ").OK()
		t.hasMode(0o2755, t.dst, "d")
		t.hasMode(0o1777, t.dst, "d/tmp")
		t.hasMode(0o755, t.dst, "d/tmp/new")
		t.hasMode(0o1755, t.dst, "d/locked")
	})
	for paths, code := range map[string]copywork.Code{
		"a/. b/. m": copywork.IsADirectory, "b/. a/. m": copywork.NotADirectory, "a/x b/. m": copywork.IsADirectory,
		"a/. b/x m": copywork.IsADirectory,
		"a/x c/. m": copywork.NotADirectory,
	} {
		bothWays(r, "a file and a directory clash in "+paths, func(t transfer) {
			treetest.Plant(t, t.src, "a/x/keep=K", "b/x=file", "c/x/keep/deep=D")
			if result := t.cp(paths); result.Exit != 1 || !strings.Contains(result.Stderr, string(code)) {
				t.Errorf("it exited %d: %s", result.Exit, result.Stderr)
			}
		})
	}
	inWorkspace(r, "a directory that only leads to a match clashes too", func(s workspace) {
		treetest.Plant(s, s.Local, "a/x/y/a.txt=", "x/y=")
		s.inward().cp("a/. x m", "--include", "y", "--include", "**/*.txt").Fails(1, copywork.IsADirectory, "x/y")
	})
	bothWays(r, "what is excluded does not clash", func(t transfer) {
		treetest.Plant(t, t.src, "a/x/keep=K", "a/f=1", "b/x=file", "b/f=2")
		t.cp("a/. b/. m", "--exclude", "x").OK()
		treetest.Holds(t, t.dst, "m/f=2")
	})
	bothWays(r, "a failure makes no parents", func(t transfer) {
		treetest.Plant(t, t.src, "f=F")
		t.cp("absent f new/deep").Fails(1, copywork.NotFound)
		t.cp("f new/"+strings.Repeat("n", 300)).Fails(1, copywork.LimitExceeded)
		treetest.Holds(t, t.dst)
	})
	inWorkspace(r, "the file behind stdout is not replaced", func(s workspace) {
		treetest.Plant(s, s.Guest, "f=F")
		log, err := os.Create(s.Local + "/log")
		s.Must(err)
		defer log.Close()
		s.Must(os.Symlink("/dev/stdout", s.Guest+"/link"))
		for _, dst := range []string{s.Guest + "/link", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"} {
			cmd := s.Command("cp", s.Box+":/f", dst)
			cmd.Stdout = log
			rig.Run(s, cmd).Fails(1, copywork.NotRegular, "sluice cat")
		}
		treetest.Holds(s, s.Local, "log=")
	})
	inWorkspace(r, "a strict fetch of a copy that skipped", func(s workspace) {
		treetest.Plant(s, s.Guest, "d/a=A", "d/fifo|")
		id := s.Sluice("cp", "--detach", s.Box+":/d").OK().Line()
		s.Sluice("work", "get", id, "got", "--strict").Fails(1, copywork.NotRegular, "fifo")
		if tar := s.Sluice("work", "get", id, "-", "--strict").Fails(1, copywork.NotRegular).Stdout; tar != "" {
			s.Errorf("it wrote %d bytes", len(tar))
		}
		treetest.Holds(s, s.Local)
	})
	inWorkspace(r, "a directory is not taken for its contents", func(s workspace) {
		treetest.Plant(s, s.Guest, "d/a=A")
		s.Sluice("rm", "-r", s.Box+":/d/.").Fails(1, copywork.InvalidPath, "/.")
		s.Sluice("mv", s.Box+":/d/./", s.Box+":/e").Fails(1, copywork.InvalidPath, "/.")
		treetest.Holds(s, s.Guest, "d/a=A")
	})
	inWorkspace(r, "a removal does not count what another work has staged", func(s workspace) {
		treetest.Plant(s, s.Guest, "d/a=A", "d/"+copywork.StagingPrefix+"other/b=B")
		if r := s.Sluice("rm", "-r", "--json", s.Box+":/d").OK().Receipt(); r.Files != 1 {
			s.Errorf("it counts %d files", r.Files)
		}
	})
	inWorkspace(r, "a hard link to what is skipped is skipped", func(s workspace) {
		archive := s.shell(s.Local, "mkfifo p; ln p q; echo -n A >a; bsdtar -cf - p q a", "bsdtar")
		s.skipped(s.unpack(archive, "/"), "p:not_regular", "q:not_regular")
		treetest.Holds(s, s.Guest, "a=A")
	})
	inWorkspace(r, "the source's own name counts toward the depth", func(s workspace) {
		treetest.Plant(s, s.Local, "f=F")
		s.inward().cp("f "+strings.Repeat("d/", 256)).Fails(1, copywork.LimitExceeded, "max_depth")
	})
	inWorkspace(r, "a mistyped side is a mistake of usage", func(s workspace) {
		s.Sluice("collect", s.Box, "other:/x").Fails(2, copywork.InvalidRequest, "local")
		s.Sluice("work", "get", "id", "other:/x").Fails(2, copywork.InvalidRequest, "local")
		s.Sluice("collect", s.Box+":/outputs", "got").Fails(2, copywork.InvalidRequest, "--dir")
		s.Sluice("stage", s.Box+":/inputs", "f").Fails(2, copywork.InvalidRequest, "--dir")
		s.Sluice("exec", s.Box+":/work", "--", "true").Fails(125, copywork.InvalidRequest, "--workdir")
		treetest.Holds(s, s.Local)
	})
}
