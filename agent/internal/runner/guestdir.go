package runner

import (
	"errors"
	"io/fs"
	"iter"
	"syscall"

	"example.com/sluice/guestfs"
	"example.com/sluice/internal/tree"
)

// guestDir adapts a guestfs.Dir to the interface tree.Dir. It only converts types and errors.
type guestDir struct{ dir *guestfs.Dir }

var refusals = map[error]error{
	guestfs.ErrName:       tree.ErrReserved,
	guestfs.ErrSymlink:    tree.ErrSymlink,
	guestfs.ErrMount:      tree.ErrMount,
	guestfs.ErrNotRegular: tree.ErrNotRegular,
	guestfs.ErrLeased:     tree.ErrLeased,
	guestfs.ErrOwner:      tree.ErrOwner,
}

// refusal is an error of guestfs that also matches the equivalent error of package tree.
type refusal struct {
	error
	equivalent error
}

func (r refusal) Unwrap() []error { return []error{r.error, r.equivalent} }

func translate(err error) error {
	if err == nil {
		return nil
	}
	for from, to := range refusals {
		if errors.Is(err, from) {
			return refusal{errors.Unwrap(err), to} // without the PathError, which may name a staging area
		}
	}
	return err
}

func treeInfo(i guestfs.Info, err error) (tree.Info, error) {
	return tree.Info{
		Mode: i.Mode, Size: i.Size, ModTime: i.ModTime, UID: i.UID, GID: i.GID, Links: i.Links, Device: i.Device,
		ChangeTime: i.ChangeTime, ID: tree.FileID{Inode: i.Inode, Birth: i.Birth},
	}, translate(err)
}

func guestAttr(a tree.Attr) guestfs.Attr {
	attr := guestfs.Attr{Mode: a.Mode, ModTime: a.ModTime, KeepSharing: a.KeepSharing}
	if a.Owner != nil {
		attr.Chown = true
		attr.UID = a.Owner.UID
		attr.GID = a.Owner.GID
	}
	return attr
}

var renameModes = map[tree.RenameMode]guestfs.RenameMode{
	tree.Overwrite: guestfs.Overwrite, tree.NoReplace: guestfs.NoReplace, tree.Exchange: guestfs.Exchange,
}

func (d guestDir) Stat() (tree.Info, error)             { return treeInfo(d.dir.Stat()) }
func (d guestDir) Lstat(name string) (tree.Info, error) { return treeInfo(d.dir.Lstat(name)) }
func (d guestDir) Names() iter.Seq2[string, error]      { return d.dir.Names() }
func (d guestDir) Remove(name string) error             { return translate(d.dir.Remove(name)) }
func (d guestDir) RemoveDir(name string) error          { return translate(d.dir.RemoveDir(name)) }
func (d guestDir) Unlock(name string) error             { return translate(d.dir.Unlock(name)) }
func (d guestDir) SetAttr(attr tree.Attr) error         { return translate(d.dir.SetAttr(guestAttr(attr))) }
func (d guestDir) Sync() error                          { return d.dir.Sync() }
func (d guestDir) SyncAll() error                       { return d.dir.SyncAll() }
func (d guestDir) Space() (int64, int64, error)         { return d.dir.Space() }
func (d guestDir) Close() error                         { return d.dir.Close() }

func (d guestDir) Readlink(name string) (string, error) {
	target, err := d.dir.Readlink(name)
	if errors.Is(err, syscall.EINVAL) {
		// The link that was seen a moment ago is gone: the guest put something else there.
		return "", refusal{err, fs.ErrNotExist}
	}
	return target, translate(err)
}

func (d guestDir) OpenDir(name string) (tree.Dir, error) { return treeDir(d.dir.OpenDir(name)) }

func treeDir(dir *guestfs.Dir, err error) (tree.Dir, error) {
	if err != nil {
		return nil, translate(err)
	}
	return guestDir{dir}, nil
}

func (d guestDir) Open(name string) (tree.Reader, tree.Info, error) {
	file, found, err := d.dir.Open(name)
	info, err := treeInfo(found, err)
	if err != nil {
		return nil, info, err
	}
	return file, info, nil
}

func (d guestDir) Mkdir(name string, mode fs.FileMode) error {
	return translate(d.dir.MkdirMode(name, mode))
}

func (d guestDir) Create(name string, mode fs.FileMode) (tree.Writer, error) {
	return treeWriter(d.dir.CreateMode(name, mode))
}

func (d guestDir) Draft(name string) (tree.Writer, error) { return treeWriter(d.dir.Draft(name)) }

func (d guestDir) Resume(w tree.Writer) error { return translate(d.dir.Resume(w.(guestWriter).Writer)) }

func (d guestDir) Defaults() (tree.Defaults, error) {
	acl, err := d.dir.DefaultACL()
	return tree.Defaults{ACL: string(acl)}, err
}

func (d guestDir) SetDefaults(defaults tree.Defaults) error {
	return d.dir.SetDefaultACL([]byte(defaults.ACL))
}

func (d guestDir) Symlink(target, name string, attr tree.Attr) error {
	return translate(d.dir.Symlink(target, name, guestAttr(attr)))
}

func (d guestDir) Link(oldName string, to tree.Dir, newName string) error {
	dest, err := handleOf(to)
	if err != nil {
		return err
	}
	return translate(d.dir.Link(oldName, dest, newName))
}

func (d guestDir) Rename(oldName string, to tree.Dir, newName string, mode tree.RenameMode) error {
	dest, err := handleOf(to)
	if err == nil {
		err = translate(d.dir.Rename(oldName, dest, newName, renameModes[mode]))
	}
	if errors.Is(err, syscall.EXDEV) {
		return refusal{syscall.EXDEV, tree.ErrImmovable}
	}
	return err
}

type guestWriter struct{ *guestfs.Writer }

func treeWriter(w *guestfs.Writer, err error) (tree.Writer, error) {
	if err != nil {
		return nil, translate(err)
	}
	return guestWriter{w}, nil
}

func (w guestWriter) SetAttr(attr tree.Attr) error {
	return translate(w.Writer.SetAttr(guestAttr(attr)))
}

// handleOf returns the directory that a rename or link leads into.
func handleOf(dir tree.Dir) (*guestfs.Dir, error) {
	switch d := dir.(type) {
	case guestDir:
		return d.dir, nil
	case wrapper:
		return handleOf(d.unwrap())
	}
	return nil, errPassage
}

// wrapper is a directory that adds rules to another.
type wrapper interface{ unwrap() tree.Dir }
