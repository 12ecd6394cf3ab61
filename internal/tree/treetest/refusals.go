//go:build linux

package treetest

import (
	"io/fs"
	"strconv"
	"syscall"

	"example.com/sluice/internal/tree"
)

// onExisting lists the operations on a name that must exist.
func (f fixture) onExisting(name string) map[string]error {
	return map[string]error{
		"Lstat":     errOf(f.dir.Lstat(name)),
		"Readlink":  errOf(f.dir.Readlink(name)),
		"OpenDir":   errOf(f.dir.OpenDir(name)),
		"Open":      f.tryOpen(name),
		"Link from": f.dir.Link(name, f.dir, "new"),
		"Rename":    f.dir.Rename(name, f.dir, "new", tree.Overwrite),
		"Remove":    f.dir.Remove(name),
		"RemoveDir": f.dir.RemoveDir(name),
		"Unlock":    f.dir.Unlock(name),
	}
}

// onNew lists the operations on a name that must not exist.
func (f fixture) onNew(name string) map[string]error {
	return map[string]error{
		"Create":    errOf(f.dir.Create(name, 0o600)),
		"Draft":     f.tryDraft(name),
		"Mkdir":     f.dir.Mkdir(name, 0o700),
		"Symlink":   f.dir.Symlink("target", name, tree.Attr{}),
		"Link to":   f.dir.Link("file", f.dir, name),
		"Rename to": f.dir.Rename("dir", f.dir, name, tree.NoReplace),
	}
}

func (f fixture) tryOpen(name string) error {
	_, _, err := f.dir.Open(name)
	return err
}

func (f fixture) tryDraft(name string) error {
	w, err := f.dir.Draft(name)
	if err != nil {
		return err
	}
	defer w.Close()
	return w.Link()
}

func (f fixture) allRefused(name string, results map[string]error, want error) {
	f.Helper()
	for op, err := range results {
		f.refused(op+" "+strconv.Quote(name), err, want)
	}
}

func oneComponent(f fixture) {
	f.unchanged()
	for _, name := range []string{"", ".", "..", "dir/inner", "dir/", "to-dir/", "dir/../file", "/", "file\x00"} {
		f.allRefused(name, f.onExisting(name), tree.ErrReserved)
		f.allRefused(name, f.onNew(name), tree.ErrReserved)
	}
}

func missingName(f fixture) {
	f.unchanged()
	f.allRefused("absent", f.onExisting("absent"), fs.ErrNotExist)
}

func takenName(f fixture) {
	f.unchanged()
	for _, name := range []string{"file", "fifo", "to-file", "to-dir", "dangling"} {
		f.allRefused(name, f.onNew(name), fs.ErrExist)
	}
}

func noFollow(f fixture) {
	f.unchanged()
	for _, name := range []string{"to-file", "to-dir", "dangling"} {
		f.refused("Open "+name, f.tryOpen(name), tree.ErrSymlink)
		f.refused("Link "+name, f.dir.Link(name, f.dir, "new"), tree.ErrSymlink)
		// Which error is up to the implementation: tree looks again to explain it.
		for op, err := range map[string]error{"OpenDir": errOf(f.dir.OpenDir(name)), "Unlock": f.dir.Unlock(name),
			"RemoveDir": f.dir.RemoveDir(name)} {
			if err == nil {
				f.Errorf("%s took the link %s", op, name)
			}
		}
	}
}

func wrongType(f fixture) {
	f.unchanged()
	f.refused("Open a FIFO", f.tryOpen("fifo"), tree.ErrNotRegular)
	f.refused("Link a FIFO", f.dir.Link("fifo", f.dir, "new"), tree.ErrNotRegular)
	f.refused("Open a directory", f.tryOpen("dir"), syscall.EISDIR)
	f.refused("Remove a directory", f.dir.Remove("dir"), syscall.EISDIR)
	f.refused("RemoveDir a full directory", f.dir.RemoveDir("dir"), syscall.ENOTEMPTY)
	f.refused("Readlink a file", errOf(f.dir.Readlink("file")), syscall.EINVAL)
	for _, name := range []string{"file", "fifo"} {
		f.refused("OpenDir "+name, errOf(f.dir.OpenDir(name)), syscall.ENOTDIR)
		f.refused("RemoveDir "+name, f.dir.RemoveDir(name), syscall.ENOTDIR)
		f.refused("Unlock "+name, f.dir.Unlock(name), syscall.ENOTDIR)
	}
}
