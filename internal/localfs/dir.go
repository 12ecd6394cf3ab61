// Package localfs is a [tree.Dir] on the user's own disk, for Linux, macOS and
// Windows. It follows no link below its root. It guards against what a copy
// contains, not against other local processes that race it.
package localfs

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"example.com/sluice/internal/tree"
)

type dir struct {
	root   *os.Root
	self   *os.File // the same directory, for the calls that os.Root lacks
	device uint64
}

// Open opens the directory at path, which resolves as usual.
func Open(path string) (tree.Dir, error) {
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	return adopt(root)
}

func adopt(root *os.Root) (tree.Dir, error) {
	self, err := root.Open(".")
	if err != nil {
		return nil, errors.Join(err, root.Close())
	}
	d := &dir{root: root, self: self}
	info, err := d.Stat()
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	d.device = info.Device
	return d, nil
}

// check refuses names that are more than one plain component on this system.
func check(names ...string) error {
	for _, name := range names {
		if name == "." || strings.ContainsAny(name, "/\x00") || !filepath.IsLocal(name) ||
			runtime.GOOS == "windows" && reservedOnWindows(name) {
			return &fs.PathError{Op: "open", Path: name, Err: tree.ErrReserved}
		}
	}
	return nil
}

// refusal recognises the errors by which a filesystem rejects a name as invalid.
func refusal(err error) error {
	if errors.Is(err, syscall.EILSEQ) || errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.ENAMETOOLONG) {
		return errors.Join(tree.ErrReserved, err)
	}
	return err
}

func describe(fi fs.FileInfo, err error) (tree.Info, error) {
	if err != nil {
		return tree.Info{}, err
	}
	info := tree.Info{Mode: fi.Mode() & (fs.ModeType | fs.ModePerm), Size: fi.Size(), ModTime: fi.ModTime(), Links: 1}
	addInode(&info, fi)
	return info, nil
}

func (d *dir) Stat() (tree.Info, error) { return describe(d.self.Stat()) }

func (d *dir) Lstat(name string) (tree.Info, error) {
	if err := check(name); err != nil {
		return tree.Info{}, err
	}
	info, err := describe(d.root.Lstat(name))
	// Only directories are compared: on an overlay, files report other devices.
	if err == nil && info.Mode.IsDir() && (info.Device != d.device || d.isMountPoint(name)) {
		return tree.Info{}, &fs.PathError{Op: "lstat", Path: name, Err: tree.ErrMount}
	}
	return info, err
}

// require fails unless name has the type want. os.Root alone would follow a
// link that stays inside it, and open a FIFO.
func (d *dir) require(name string, want fs.FileMode) (tree.Info, error) {
	info, err := d.Lstat(name)
	switch got := info.Mode.Type(); {
	case err != nil || got == want:
		return info, err
	case got == fs.ModeSymlink:
		err = tree.ErrSymlink
	case want == fs.ModeDir:
		err = syscall.ENOTDIR
	case got == fs.ModeDir:
		err = syscall.EISDIR
	default:
		err = tree.ErrNotRegular
	}
	return info, &fs.PathError{Op: "open", Path: name, Err: err}
}

func (d *dir) Readlink(name string) (string, error) {
	if err := check(name); err != nil {
		return "", err
	}
	target, err := d.root.Readlink(name)
	return filepath.ToSlash(target), err
}

func (d *dir) Names() iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		_, err := d.self.Seek(0, io.SeekStart)
		for err == nil {
			var names []string
			names, err = d.self.Readdirnames(256)
			for _, name := range names {
				if !yield(name, nil) {
					return
				}
			}
		}
		if !errors.Is(err, io.EOF) {
			yield("", err)
		}
	}
}

func (d *dir) OpenDir(name string) (tree.Dir, error) {
	if _, err := d.require(name, fs.ModeDir); err != nil {
		return nil, err
	}
	root, err := d.root.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	return adopt(root)
}

func (d *dir) Open(name string) (tree.Reader, tree.Info, error) {
	if _, err := d.require(name, 0); err != nil {
		return nil, tree.Info{}, err
	}
	return regular(d.root.OpenFile(name, os.O_RDONLY|nonblock, 0))
}

// regular describes a file that was just opened, and refuses any but a regular one.
func regular(f *os.File, err error) (tree.Reader, tree.Info, error) {
	if err != nil {
		return nil, tree.Info{}, err
	}
	info, err := describe(f.Stat())
	if err == nil && !info.Mode.IsRegular() {
		err = tree.ErrNotRegular
	}
	if err != nil {
		return nil, tree.Info{}, errors.Join(err, f.Close())
	}
	return f, info, nil
}

func (d *dir) Create(name string, mode fs.FileMode) (tree.Writer, error) {
	if err := check(name); err != nil {
		return nil, err
	}
	f, err := d.root.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL|nonblock, mode)
	if err != nil {
		return nil, refusal(err)
	}
	return &file{File: f, name: name}, nil
}

func (d *dir) Draft(name string) (tree.Writer, error) {
	if err := check(name); err != nil {
		return nil, err
	}
	if f := d.unnamed(name); f != nil {
		return f, nil
	}
	return d.Create(name, 0o600)
}

func (d *dir) Resume(w tree.Writer) error {
	f := w.(*file)
	info, err := d.root.Lstat(f.name)
	if err != nil {
		return err
	}
	if !os.SameFile(info, f.suspended) {
		return &fs.PathError{Op: "open", Path: f.name, Err: fs.ErrNotExist}
	}
	f.File, err = d.root.OpenFile(f.name, resumeAccess|nonblock, 0)
	return err
}

func (d *dir) Mkdir(name string, mode fs.FileMode) error {
	if err := check(name); err != nil {
		return err
	}
	return refusal(d.root.Mkdir(name, mode))
}

func (d *dir) Symlink(target, name string, attr tree.Attr) error {
	if err := check(name); err != nil {
		return err
	}
	return d.symlink(target, name, attr)
}

func (d *dir) Link(oldName string, to tree.Dir, newName string) error {
	if _, err := d.require(oldName, 0); err != nil {
		return err
	}
	if err := check(newName); err != nil {
		return err
	}
	return refusal(d.link(oldName, to.(*dir), newName))
}

func (d *dir) Rename(oldName string, to tree.Dir, newName string, mode tree.RenameMode) error {
	if err := check(oldName, newName); err != nil {
		return err
	}
	dest := to.(*dir)
	if mode == tree.Overwrite {
		return d.rename(oldName, dest, newName)
	}
	err := d.renameAtomically(oldName, dest, newName, mode)
	if !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return d.renameInSteps(oldName, dest, newName, mode)
}

// renameInSteps emulates NoReplace and Exchange with plain renames, which is not atomic.
func (d *dir) renameInSteps(oldName string, to *dir, newName string, mode tree.RenameMode) error {
	if mode == tree.NoReplace {
		if _, err := to.root.Lstat(newName); !errors.Is(err, fs.ErrNotExist) {
			return cmp.Or(err, fs.ErrExist)
		}
		return d.rename(oldName, to, newName)
	}
	aside := oldName + "-old"
	if err := to.rename(newName, d, aside); err != nil {
		return err
	}
	if err := d.rename(oldName, to, newName); err != nil {
		return errors.Join(err, d.rename(aside, to, newName))
	}
	return d.rename(aside, d, oldName)
}

func (d *dir) Remove(name string) error {
	if info, err := d.Lstat(name); err != nil {
		return err
	} else if info.Mode.IsDir() {
		return &fs.PathError{Op: "remove", Path: name, Err: syscall.EISDIR}
	}
	return d.root.Remove(name)
}

func (d *dir) RemoveDir(name string) error {
	if _, err := d.require(name, fs.ModeDir); err != nil {
		return err
	}
	return d.root.Remove(name)
}

func (d *dir) Unlock(name string) error {
	info, err := d.require(name, fs.ModeDir)
	if err != nil {
		return err
	}
	return d.chmod(name, tree.Attr{Mode: info.Mode | 0o700, KeepSharing: true})
}

func (d *dir) chmod(name string, attr tree.Attr) error {
	mode := attr.Mode.Perm()
	if attr.KeepSharing {
		info, err := d.root.Lstat(name)
		if err != nil {
			return err
		}
		mode |= info.Mode() & (fs.ModeSticky | fs.ModeSetgid)
	}
	return d.root.Chmod(name, mode)
}

func (d *dir) SetAttr(attr tree.Attr) error {
	if !attr.ModTime.IsZero() {
		if err := d.setModTime(attr.ModTime); err != nil {
			return err
		}
	}
	if err := d.chmod(".", attr); err != nil {
		return err
	}
	return chown(attr, d.self.Chown)
}

func (d *dir) Close() error { return errors.Join(d.self.Close(), d.root.Close()) }
