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
	w := start(t, rig.Options{})
	w.bothWays("a shared directory stays shared", func(t trip) {
		treetest.Plant(t, t.src, "d/tmp/a=", "d/locked/b=", "d/tmp/new/")
		treetest.Plant(t, t.dst, "d/tmp/", "d/locked/")
		t.must(os.Chmod(t.src+"/d/tmp", 0o777))
		for name, mode := range map[string]fs.FileMode{"d": 0o775 | fs.ModeSetgid, "d/tmp": 0o777 | fs.ModeSticky, "d/locked": 0o555 | fs.ModeSticky} {
			t.must(os.Chmod(filepath.Join(t.dst, name), mode))
		}
		t.cp("d ").OK()
		t.hasMode(0o2755, t.dst, "d")
		t.hasMode(0o1777, t.dst, "d/tmp")
		t.hasMode(0o755, t.dst, "d/tmp/new")
		t.hasMode(0o1755, t.dst, "d/locked")
	})
	for paths, code := range map[string]copywork.Code{
		"a/. b/. m": copywork.IsADirectory, "b/. a/. m": copywork.NotADirectory, "a/x b/. m": copywork.IsADirectory, "a/. b/x m": copywork.IsADirectory,
		"a/x c/. m": copywork.NotADirectory,
	} {
		w.bothWays("a file and a directory clash in "+paths, func(t trip) {
			treetest.Plant(t, t.src, "a/x/keep=K", "b/x=file", "c/x/keep/deep=D")
			if result := t.cp(paths); result.Exit != 1 || !strings.Contains(result.Stderr, string(code)) {
				t.Errorf("it exited %d: %s", result.Exit, result.Stderr)
			}
		})
	}
	w.run("a directory that only leads to a match clashes too", func(s site) {
		treetest.Plant(s, s.local, "a/x/y/a.txt=", "x/y=")
		s.inward().cp("a/. x m", "--include", "y", "--include", "**/*.txt").Fails(1, copywork.IsADirectory, "x/y")
	})
	w.bothWays("what is excluded does not clash", func(t trip) {
		treetest.Plant(t, t.src, "a/x/keep=K", "a/f=1", "b/x=file", "b/f=2")
		t.cp("a/. b/. m", "--exclude", "x").OK()
		treetest.Holds(t, t.dst, "m/f=2")
	})
	w.bothWays("a failure makes no parents", func(t trip) {
		treetest.Plant(t, t.src, "f=F")
		t.cp("absent f new/deep").Fails(1, copywork.NotFound)
		t.cp("f new/"+strings.Repeat("n", 300)).Fails(1, copywork.LimitExceeded)
		treetest.Holds(t, t.dst)
	})
	w.run("the file behind stdout is not replaced", func(s site) {
		treetest.Plant(s, s.guest, "f=F")
		log, err := os.Create(s.local + "/log")
		s.must(err)
		defer log.Close()
		s.must(os.Symlink("/dev/stdout", s.guest+"/link"))
		for _, dst := range []string{s.guest + "/link", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"} {
			cmd := s.command("cp", s.box+":/f", dst)
			cmd.Stdout = log
			rig.Run(s, cmd).Fails(1, copywork.NotRegular, "sluice cat")
		}
		treetest.Holds(s, s.local, "log=")
	})
	w.run("a strict fetch of a copy that skipped", func(s site) {
		treetest.Plant(s, s.guest, "d/a=A", "d/fifo|")
		id := s.sluice("cp", "--detach", s.box+":/d").OK().Line()
		s.sluice("work", "get", id, "got", "--strict").Fails(1, copywork.NotRegular, "fifo")
		if tar := s.sluice("work", "get", id, "-", "--strict").Fails(1, copywork.NotRegular).Stdout; tar != "" {
			s.Errorf("it wrote %d bytes", len(tar))
		}
		treetest.Holds(s, s.local)
	})
	w.run("a directory is not taken for its contents", func(s site) {
		treetest.Plant(s, s.guest, "d/a=A")
		s.sluice("rm", "-r", s.box+":/d/.").Fails(1, copywork.InvalidPath, "/.")
		s.sluice("mv", s.box+":/d/./", s.box+":/e").Fails(1, copywork.InvalidPath, "/.")
		treetest.Holds(s, s.guest, "d/a=A")
	})
	w.run("a removal does not count what another work has staged", func(s site) {
		treetest.Plant(s, s.guest, "d/a=A", "d/"+copywork.StagingPrefix+"other/b=B")
		if r := s.sluice("rm", "-r", "--json", s.box+":/d").OK().Receipt(); r.Files != 1 {
			s.Errorf("it counts %d files", r.Files)
		}
	})
	w.run("a hard link to what is skipped is skipped", func(s site) {
		archive := s.shell(s.local, "mkfifo p; ln p q; echo -n A >a; bsdtar -cf - p q a", "bsdtar")
		s.skipped(s.unpack(archive, "/"), "p:not_regular", "q:not_regular")
		treetest.Holds(s, s.guest, "a=A")
	})
	w.run("the source's own name counts toward the depth", func(s site) {
		treetest.Plant(s, s.local, "f=F")
		s.inward().cp("f "+strings.Repeat("d/", 256)).Fails(1, copywork.LimitExceeded, "max_depth")
	})
	w.run("a mistyped side is a mistake of usage", func(s site) {
		s.sluice("collect", s.box, "other:/x").Fails(2, copywork.InvalidRequest, "local")
		s.sluice("work", "get", "id", "other:/x").Fails(2, copywork.InvalidRequest, "local")
		s.sluice("collect", s.box+":/outputs", "got").Fails(2, copywork.InvalidRequest, "--dir")
		s.sluice("stage", s.box+":/inputs", "f").Fails(2, copywork.InvalidRequest, "--dir")
		s.sluice("exec", s.box+":/work", "--", "true").Fails(125, copywork.InvalidRequest, "--workdir")
		treetest.Holds(s, s.local)
	})
}
