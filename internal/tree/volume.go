package tree

import (
	"errors"
	"io/fs"

	"example.com/sluice/copywork"
)

// Volume is a tree that one work reads or changes: a sandbox, or a folder on
// the user's own disk.
type Volume struct {
	Root Dir
	// AllMounts, if set, is the same tree as a read sees it. Root shows a change only the mounts on its way.
	AllMounts Dir
	// Prefix goes before a path in messages: "job-7:", or the folder's path.
	Prefix string
	// Owner gets what is made here, unless a Placement names another.
	Owner  *copywork.Owner
	Limits Limits
	// Local marks the user's own disk, where a link that could lead out of the
	// copy, and a name that collides or is not allowed, are skipped.
	Local bool
	// UnsafeLinks keeps outward links on a Local volume.
	UnsafeLinks bool
	// Outer, if set, opens the highest directory from which Root can be reached, and returns Root's path in it. Git's
	// ignore rules may come from the directories between the two. The caller must close the new volume's Root.
	Outer func() (Volume, copywork.Path, error)
}

// Release closes a directory that was only read or was synced already.
func (v Volume) Release(dir Dir) {
	if dir != v.Root {
		_ = dir.Close()
	}
}

// Descend opens as much of path as exists, and says how far it came.
func (v Volume) Descend(path copywork.Path) (Dir, copywork.Path, error) {
	dir, reached := v.Root, copywork.Path{}
	for _, name := range path.Names() {
		next, err := dir.OpenDir(name.String())
		if errors.Is(err, fs.ErrNotExist) {
			break
		}
		reached = reached.Join(name)
		if err != nil {
			err = v.ExplainDir(dir, name.String(), v.Show(reached), err)
		}
		v.Release(dir)
		if err != nil {
			return nil, reached, err
		}
		dir = next
	}
	return dir, reached, nil
}

// OpenDir opens the directory at path.
func (v Volume) OpenDir(path copywork.Path) (Dir, error) {
	dir, reached, err := v.Descend(path)
	if err == nil && reached != path {
		v.Release(dir)
		return nil, v.Explain(v.Show(reached.Join(path.Names()[len(reached.Names())])), fs.ErrNotExist)
	}
	return dir, err
}

// OpenFile opens the regular file at path, and describes what it opened.
func (v Volume) OpenFile(path copywork.Path) (Reader, Info, error) {
	const remedy = "Name a file, or copy it as a directory (over HTTP, with the archive route)."
	at := v.Show(path)
	if path.IsRoot() {
		return nil, Info{}, IsDirectoryError(at, remedy)
	}
	parent, reached, err := v.Descend(path.Dir())
	if err != nil {
		return nil, Info{}, err
	}
	defer v.Release(parent)
	if reached != path.Dir() {
		return nil, Info{}, v.Explain(at, fs.ErrNotExist)
	}
	// Only a lookup sees a closed mount. Opening the name could find a file that lies under the mount point.
	name := path.Base().String()
	there, err := LookupIn(parent, name)
	switch {
	case err != nil:
		return nil, Info{}, v.Explain(at, err)
	case there.Mode.IsDir():
		return nil, Info{}, IsDirectoryError(at, remedy)
	case there.Mode.Type() == fs.ModeSymlink:
		return nil, Info{}, v.SymlinkError(at, there.LinkTarget)
	case !there.Mode.IsRegular():
		return nil, Info{}, NotRegularError(at, there.Mode)
	}
	file, info, err := parent.Open(name)
	if err != nil {
		return nil, Info{}, v.Explain(at, err)
	}
	return file, info, nil
}

// Entry is what a path leads to.
type Entry struct {
	Info
	Exists     bool
	LinkTarget string // of a symlink
}

// Lookup describes path. It is not an error if the path, or one of its parents, does not exist.
func (v Volume) Lookup(path copywork.Path) (Entry, error) {
	if path.IsRoot() {
		info, err := v.Root.Stat()
		return Entry{Info: info, Exists: true}, err
	}
	parent, reached, err := v.Descend(path.Dir())
	if err != nil {
		return Entry{}, err
	}
	defer v.Release(parent)
	if reached != path.Dir() {
		return Entry{}, nil
	}
	f, err := LookupIn(parent, path.Base().String())
	if err != nil {
		return Entry{}, v.Explain(v.Show(path), err)
	}
	return f, nil
}

// Find is Lookup for a path that must exist.
func (v Volume) Find(path copywork.Path) (Entry, error) {
	f, err := v.Lookup(path)
	if err == nil && !f.Exists {
		err = v.Explain(v.Show(path), fs.ErrNotExist)
	}
	return f, err
}

// LookupIn describes the entry name of dir. It is not an error if there is none.
func LookupIn(dir Dir, name string) (Entry, error) {
	info, err := dir.Lstat(name)
	f := Entry{Info: info, Exists: true}
	if err == nil && info.Mode.Type() == fs.ModeSymlink {
		f.LinkTarget, err = dir.Readlink(name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return Entry{}, nil
	}
	return f, err
}

// WithDir runs use on the directory at path.
func (v Volume) WithDir(path copywork.Path, use func(Dir) error) error {
	dir, err := v.OpenDir(path)
	if err != nil {
		return err
	}
	defer v.Release(dir)
	if err := use(dir); err != nil {
		return v.Explain(v.Show(path), err)
	}
	return nil
}
