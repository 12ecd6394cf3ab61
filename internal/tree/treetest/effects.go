//go:build linux

package treetest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
)

func describes(f fixture) {
	f.must(errors.Join(os.Chmod(f.path("file"), 0o751|fs.ModeSetuid), os.Link(f.path("file"), f.path("twin"))))
	for _, name := range []string{"file", "dir", "fifo", "to-dir", "dangling"} {
		got, err := f.dir.Lstat(name)
		f.must(err)
		info := f.lstat(name)
		st := info.Sys().(*syscall.Stat_t)
		want := tree.Info{
			Mode: info.Mode() &^ fs.ModeSetuid, Size: info.Size(), ModTime: info.ModTime(), UID: st.Uid, GID: st.Gid,
			ChangeTime: time.Unix(st.Ctim.Unix()),
			Links:      uint32(st.Nlink), Device: st.Dev, ID: tree.FileID{Inode: st.Ino, Birth: got.ID.Birth},
		}
		if got != want {
			f.Errorf("%s is %+v, want %+v", name, got, want)
		}
	}
	outside, _ := f.dir.Lstat("dir")
	if inside, err := f.openDir("dir").Stat(); inside != outside {
		f.Errorf("Stat gives %+v, %v, but Lstat %+v", inside, err, outside)
	}
}

func lists(f fixture) {
	want := []string{"inner", "\xff\n", " ", "...", strings.Repeat("n", 255)}
	for i := range 600 { // more than one read of the directory
		want = append(want, fmt.Sprint("entry-", i))
	}
	for _, name := range want[1:] {
		f.must(os.Link(f.path("file"), f.path("dir/"+name)))
	}
	slices.Sort(want)
	dir := f.openDir("dir")
	for _, err := range dir.Names() {
		f.must(err)
		break // the next listing must start afresh
	}
	var got []string
	for name, err := range dir.Names() {
		f.must(err)
		got = append(got, name)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		f.Errorf("listed %d names, want %d: %q", len(got), len(want), got)
	}
}

func reads(f fixture) {
	file, info, err := f.dir.Open("file")
	f.must(err)
	defer file.Close()
	f.must(os.Remove(f.path("file")))
	buf := make([]byte, 10)
	if n, err := file.ReadAt(buf, 3); string(buf[:n]) != "tent" || !errors.Is(err, io.EOF) || info.Size != 7 {
		f.Errorf("read %q, %v of %d bytes", buf[:n], err, info.Size)
	}
}

func writes(f fixture) {
	private := func(name string) (tree.Writer, error) { return f.dir.Create(name, 0o600) }
	for name, create := range map[string]func(string) (tree.Writer, error){"created": private, "drafted": f.dir.Draft} {
		w, err := create(name)
		f.must(err)
		f.must(errOf(w.WriteAt([]byte("ab"), 2)))
		w.StartSync()
		f.must(errors.Join(w.Truncate(5), w.Link(), w.Sync(), w.Close(), f.dir.Sync()))
		f.holds(name, "\x00\x00ab\x00")
		if mode := f.lstat(name).Mode(); mode != 0o600 {
			f.Errorf("%s starts as %v, open to others before its mode is set", name, mode)
		}
	}
	f.must(f.dir.Mkdir("made", 0o700))
	if mode := f.lstat("made").Mode(); mode != fs.ModeDir|0o700 {
		f.Errorf("a directory starts as %v", mode)
	}
}

func resumesOnlyItsOwnFile(f fixture) {
	w, err := f.dir.Create("own", 0o600)
	f.must(err)
	f.must(errors.Join(w.Suspend(), f.dir.Resume(w), w.SetAttr(tree.Attr{Mode: 0o640}), w.Sync(), w.Suspend()))
	if mode := f.lstat("own").Mode(); mode != 0o640 {
		f.Errorf("the resumed file has mode %v", mode)
	}
	f.must(os.Rename(f.path("file"), f.path("own")))
	if err := f.dir.Resume(w); !errors.Is(err, fs.ErrNotExist) {
		f.Errorf("resuming a file that was replaced gave %v", err)
	}
}

func abandonedDraft(f fixture) {
	f.unchanged()
	w, err := f.dir.Draft("draft")
	f.must(err)
	f.must(errors.Join(errOf(w.WriteAt([]byte("half"), 0)), w.Close()))
}

// makeAll makes a file, a directory and a symlink with attr, and returns their names.
func (f fixture) makeAll(prefix string, attr tree.Attr) []string {
	f.Helper()
	names := []string{prefix + "-file", prefix + "-dir", prefix + "-link"}
	w, err := f.dir.Create(names[0], 0o600)
	f.must(err)
	f.must(errors.Join(w.SetAttr(attr), w.Close(), f.dir.Mkdir(names[1], 0o700)))
	f.must(errors.Join(f.openDir(names[1]).SetAttr(attr), f.dir.Symlink("file", names[2], attr)))
	return names
}

func setsAttributes(f fixture) {
	before := f.lstat("file").ModTime()
	for i, attr := range []tree.Attr{
		{Mode: 0o777, ModTime: time.Unix(1e9, 123456789)},
		{Mode: 0, ModTime: time.Unix(0, 0)},
		{Mode: 0o555, ModTime: time.Unix(-1e6, 5)},
		{Mode: 0o640, ModTime: time.Date(2300, 1, 1, 0, 0, 0, 0, time.UTC)}, // past int64 nanoseconds
	} {
		for _, name := range f.makeAll(fmt.Sprint(i), attr) {
			got := f.lstat(name)
			if !got.ModTime().Equal(attr.ModTime) || got.Mode().Type() != fs.ModeSymlink && got.Mode()&^fs.ModeDir != attr.Mode {
				f.Errorf("%s is %v %v, want %v %v", name, got.Mode(), got.ModTime(), attr.Mode, attr.ModTime)
			}
		}
	}
	for _, name := range f.makeAll("timeless", tree.Attr{Mode: 0o700}) {
		if got := f.lstat(name).ModTime(); got.Before(before) {
			f.Errorf("no time was given, yet %s has %v", name, got)
		}
	}
	if target, err := f.dir.Readlink("0-link"); target != "file" || !f.lstat("file").ModTime().Equal(before) {
		f.Errorf("the link is to %q, %v, or its target got its time", target, err)
	}
}

func setsOwners(f fixture) {
	attr := tree.Attr{Mode: 0o755, Owner: &copywork.Owner{UID: 4001, GID: 4002}}
	if os.Geteuid() != 0 {
		f.refused("SetAttr", f.openDir("dir").SetAttr(attr), tree.ErrOwner)
		return
	}
	for _, name := range f.makeAll("given", attr) {
		if st := f.lstat(name).Sys().(*syscall.Stat_t); st.Uid != 4001 || st.Gid != 4002 {
			f.Errorf("%s belongs to %d:%d", name, st.Uid, st.Gid)
		}
	}
	if f.lstat("file").Sys().(*syscall.Stat_t).Uid != 0 {
		f.Error("the link's target changed owners")
	}
}

func links(f fixture) {
	f.must(f.dir.Link("file", f.openDir("dir"), "twin"))
	if !os.SameFile(f.lstat("file"), f.lstat("dir/twin")) {
		f.Error("the two names are two files")
	}
}

func renames(f fixture) {
	dir := f.openDir("dir")
	f.must(dir.Rename("inner", f.dir, "to-file", tree.Overwrite))
	f.holds("to-file", "inner")
	f.holds("file", "content")
	f.must(f.dir.Rename("to-file", dir, "back", tree.NoReplace))
	f.must(f.dir.Rename("dir", f.dir, "file", tree.Exchange))
	f.holds("file/back", "inner")
	f.holds("dir", "content")
	f.refused("Exchange", f.dir.Rename("dir", f.dir, "absent", tree.Exchange), fs.ErrNotExist)
}

func removes(f fixture) {
	f.must(errors.Join(f.dir.Remove("to-dir"), f.dir.Remove("to-file"), f.dir.Remove("dangling"), f.dir.Remove("fifo")))
	f.must(errors.Join(f.openDir("dir").Remove("inner"), f.dir.RemoveDir("dir")))
	if left := testkit.Snap(f, f.root).Paths(); !slices.Equal(left, []string{"file"}) {
		f.Errorf("left %q", left)
	}
}

func followsInode(f fixture) {
	dir := f.openDir("dir")
	f.must(errors.Join(os.Rename(f.path("dir"), f.path("moved")), os.Mkdir(f.path("dir"), 0o755)))
	f.must(dir.Rename("inner", dir, "renamed", tree.Overwrite))
	f.holds("moved/renamed", "inner")
}

func knowsSpace(f fixture) {
	if free, total, err := f.dir.Space(); err != nil || free <= 0 || total < free {
		f.Errorf("%d of %d bytes are free: %v", free, total, err)
	}
}

func unlocks(f fixture) {
	f.must(errors.Join(os.Chmod(f.path("dir"), 0o051), f.dir.Unlock("dir")))
	if mode := f.lstat("dir").Mode().Perm(); mode != 0o751 {
		f.Errorf("the mode is %v", mode)
	}
}
