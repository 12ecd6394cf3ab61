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
}

// Job is what the steps of one work share.
type Job struct {
	// ID names the work's staging area.
	ID string
	// Receipt gathers the path, counts and skips.
	Receipt *copywork.Receipt
	// Progress, if set, is told of each run of file bytes.
	Progress func(n int64)
}

func (j Job) advance(n int64) {
	if j.Progress != nil {
		j.Progress(n)
	}
}

// skip records that path was left out, or fails if that is not allowed.
func (j Job) skip(strict bool, path string, why *copywork.Error) error {
	if strict {
		return why.WithRemedy("Exclude it, or copy without --strict to skip it.")
	}
	j.Receipt.AddSkips(1, copywork.Skip{Path: path, Reason: why.Code, Detail: why.Message})
	return nil
}

func stagingName(id string) string { return copywork.StagingPrefix + id }

// release closes a directory that was only read or was synced already.
func (v Volume) release(dir Dir) {
	if dir != v.Root {
		_ = dir.Close()
	}
}

// descend opens as much of path as exists, and says how far it came.
func (v Volume) descend(path copywork.Path) (Dir, copywork.Path, error) {
	dir, reached := v.Root, copywork.Path{}
	for _, name := range path.Names() {
		next, err := dir.OpenDir(name.String())
		if errors.Is(err, fs.ErrNotExist) {
			break
		}
		reached = reached.Join(name)
		if err != nil {
			err = v.explainDir(dir, name.String(), v.show(reached), err)
		}
		v.release(dir)
		if err != nil {
			return nil, reached, err
		}
		dir = next
	}
	return dir, reached, nil
}

// open opens the directory at path.
func (v Volume) open(path copywork.Path) (Dir, error) {
	dir, reached, err := v.descend(path)
	if err == nil && reached != path {
		v.release(dir)
		return nil, v.explain(v.show(reached.Join(path.Names()[len(reached.Names())])), fs.ErrNotExist)
	}
	return dir, err
}

// found is what a path leads to.
type found struct {
	Info
	exists bool
	target string // of a symlink
}

// look describes path. That it or a parent is missing is no error.
func (v Volume) look(path copywork.Path) (found, error) {
	if path.IsRoot() {
		info, err := v.Root.Stat()
		return found{Info: info, exists: true}, err
	}
	parent, reached, err := v.descend(path.Dir())
	if err != nil {
		return found{}, err
	}
	defer v.release(parent)
	if reached != path.Dir() {
		return found{}, nil
	}
	f, err := lookIn(parent, path.Base().String())
	if err != nil {
		return found{}, v.explain(v.show(path), err)
	}
	return f, nil
}

// find is look for a path that must exist.
func (v Volume) find(path copywork.Path) (found, error) {
	f, err := v.look(path)
	if err == nil && !f.exists {
		err = v.explain(v.show(path), fs.ErrNotExist)
	}
	return f, err
}

func lookIn(dir Dir, name string) (found, error) {
	info, err := dir.Lstat(name)
	f := found{Info: info, exists: true}
	if err == nil && info.Mode.Type() == fs.ModeSymlink {
		f.target, err = dir.Readlink(name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return found{}, nil
	}
	return f, err
}
