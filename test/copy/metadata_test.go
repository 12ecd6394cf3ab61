package copy

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

var oddNames = []string{
	"🎉",
	"new\nline",
	"\xff",
	"\x1b[2J",
	" ",
	"-rf",
	"...",
	"a..b",
	`back\slash`,
	"*?[%2F#&+",
	"é",
	"e\u0301",
	"A",
	"a",
	strings.Repeat("n", 255),
}

// plantVariety makes a tree with some of everything that a copy keeps.
func plantVariety(t testing.TB, root string) {
	t.Helper()
	treetest.Plant(
		t,
		root,
		"empty/",
		"nothing=",
		"script=#!/bin/sh",
		"secret=s",
		"locked/inner/a=A",
		"shared/twin=>script",
		"node_modules/tool/cli.js=js",
		"node_modules/.bin/tool->../tool/cli.js",
		"dangling->absent",
		"odd-link->\xff\n",
	)
	testkit.WriteFile(t, filepath.Join(root, "noise"), testkit.NoiseString(1, 300<<10))
	for _, name := range oddNames {
		testkit.WriteFile(t, filepath.Join(root, "names", name, name), name)
	}
	for name, mode := range map[string]fs.FileMode{".": 0o750, "script": 0o755, "secret": 0o400, "shared": 0o777,
		"locked/inner": 0o500, "locked": 0o555} {
		testkit.Must(t, os.Chmod(filepath.Join(root, name), mode))
	}
	for name, mtime := range map[string]time.Time{
		".": time.Unix(1e9, 1), "nothing": time.Unix(0, 0), "secret": time.Unix(-1e6, 250),
		"dangling": time.Unix(5e8, 999999999),
		"empty":    time.Date(2300, 1, 1, 0, 0, 0, 0, time.UTC),
	} {
		rig.SetTime(t, filepath.Join(root, name), mtime)
	}
}

// plantSparse makes a file that is a hole but for a few bytes in its middle.
func plantSparse(t testing.TB, path string, size int64) {
	t.Helper()
	testkit.WriteFile(t, path, "head")
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	testkit.Must(t, err)
	_, err = f.WriteAt([]byte("middle"), size/8*7-3)
	testkit.Must(t, errors.Join(err, f.Truncate(size), f.Close()))
}

func (t transfer) takesLittleRoom(name string) {
	t.Helper()
	if used := t.Stat(t.dst, name).Blocks * 512; used > 256<<10 {
		t.Errorf("%s takes %d bytes", name, used)
	}
}

func TestKept(t *testing.T) {
	r := start(t, rig.Options{})
	bothWays(r, "a tree, new, merged and replaced", func(t transfer) {
		plantVariety(t, filepath.Join(t.src, "d"))
		for _, flag := range []string{"--compress=auto", "--compress=never", "--replace"} {
			result := t.cp("d ", flag)
			t.skipped(result)
			t.arrived("d")
			if t.Stat(t.dst, "d/script").Ino != t.Stat(t.dst, "d/shared/twin").Ino {
				t.Error("the hard link became a copy")
			}
			if r := result.Receipt(); r.State != copywork.StateDone || r.Path != "/d" || r.Files != int64(7+len(oddNames)) {
				t.Errorf("the receipt is %+v", r)
			}
		}
	})
	bothWays(r, "one file, with its digest", func(t transfer) {
		for compress, content := range map[string]string{"auto": strings.Repeat("text", 1<<19), "always": "",
			"never": testkit.NoiseString(2, 100<<10)} {
			path := filepath.Join(t.src, compress)
			testkit.WriteFile(t, path, content)
			t.Must(os.Chmod(path, 0o751))
			rig.SetTime(t, path, time.Unix(0, 0))
			r := t.cp(compress+" ", "--compress", compress).OK().Receipt()
			t.arrived(compress)
			if r.Files != 1 || r.Bytes != int64(len(content)) || r.SHA256 != testkit.Digest(t, path) {
				t.Errorf("%s: the receipt is %+v", compress, r)
			}
		}
	})
	bothWays(r, "an odd name as an argument", func(t transfer) {
		const name = "🎉\n\xff\x1b[2J%2F"
		testkit.WriteFile(t, filepath.Join(t.src, name), "odd")
		if r := t.cp(name + " ").OK().Receipt(); r.Path != "/"+name {
			t.Errorf("the receipt names %q", r.Path)
		}
		t.arrived(name)
		if shown := t.cp(name+" ", "--json=false").OK().Stderr; !strings.Contains(shown, `🎉\n\xff\x1b[2J%2F`) {
			t.Errorf("it is shown as %q", shown)
		}
	})
	bothWays(r, "holes", func(t transfer) {
		plantSparse(t, filepath.Join(t.src, "d/image"), 8<<20+1)
		t.cp("d d").OK()
		t.arrived("d")
		t.takesLittleRoom("d/image")
		t.cp("d/image d/image").OK()
		t.arrived("d/image")
		t.takesLittleRoom("d/image")
	})
	bothWays(r, "never setuid or xattrs", func(t transfer) {
		treetest.Plant(t, t.src, "d/s/x=X")
		const special = fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky
		_ = unix.Setxattr(filepath.Join(t.src, "d/s/x"), "user.note", []byte("n"), 0) // where the filesystem has them
		for _, name := range []string{"d", "d/s", "d/s/x"} {
			t.Must(os.Chmod(filepath.Join(t.src, name), 0o755|special))
		}
		t.cp("d d").OK()
		t.cp("d/s/x x").OK()
		for _, name := range []string{"d", "d/s", "d/s/x", "x"} {
			t.hasMode(0o755, t.dst, name)
			if _, err := unix.Getxattr(filepath.Join(t.dst, name), "user.note", nil); err == nil {
				t.Errorf("%s has the xattr", name)
			}
		}
	})
}

func TestSkips(t *testing.T) {
	r := start(t, rig.Options{})
	bothWays(r, "special files", func(t transfer) {
		treetest.Plant(t, t.src, "d/a=A", "d/s/fifo\xff|")
		t.Must(unix.Mknod(filepath.Join(t.src, "d/socket"), unix.S_IFSOCK|0o644, 0))
		t.cp("d d", "--strict").Fails(1, copywork.NotRegular, `s/fifo\xff`)
		t.cp("d/socket s").Fails(1, copywork.NotRegular)
		treetest.Holds(t, t.dst)
		t.skipped(t.cp("d d", "--quiet"), "s/fifo\xff:not_regular", "socket:not_regular")
		treetest.Holds(t, t.dst, "d/a=A", "d/s/")
		t.skipped(t.cp("d/. d", "--strict", "--exclude", "s*"))
	})
	inWorkspace(r, "outward links stay in a sandbox, and off the local disk", func(s workspace) {
		all := []string{"d/a=A", "d/abs->/etc/passwd", "d/s/ok->../a", "d/s/up->../../x"}
		treetest.Plant(s, s.Local, all...)
		s.skipped(s.inward().cp("d d", "--strict"))
		treetest.Holds(s, s.Guest, all...)
		s.Must(os.RemoveAll(filepath.Join(s.Local, "d")))

		if r := s.outward().
			cp("d d", "--strict").
			Fails(1, copywork.Symlink, "abs").
			Receipt(); r.State != copywork.StateFailed ||
			r.Files != 0 {
			s.Errorf("nothing arrived, but the receipt is %+v", r)
		}
		treetest.Holds(s, s.Local)
		s.skipped(s.outward().cp("d "), "abs:symlink", "s/up:symlink")
		treetest.Holds(s, s.Local, "d/a=A", "d/s/ok->../a")
		s.skipped(s.outward().cp("d ", "--unsafe-links"))
		treetest.Holds(s, s.Local, all...)
	})
	bothWays(r, "a long list is cut, with its total", func(t transfer) {
		treetest.Plant(t, t.src, "d/fifo|")
		for i := range 1004 {
			t.Must(os.Link(filepath.Join(t.src, "d/fifo"), filepath.Join(t.src, "d", time.Duration(i).String())))
		}
		result := t.cp("d d").OK()
		if r := result.Receipt(); len(r.Skipped) != 1000 || r.SkippedTotal != 1005 ||
			!strings.Contains(result.Stderr, "skipped 5 more") {
			t.Errorf("%d of %d skips are listed", len(r.Skipped), r.SkippedTotal)
		}
	})
}
