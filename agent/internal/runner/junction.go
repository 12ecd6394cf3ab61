package runner

import (
	"errors"
	"io/fs"
	"iter"
	"slices"

	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// layout describes the mounts of a sandbox, as one work uses them.
type layout struct {
	mounts []source.Mount
	// adds says that the work adds entries, and target is the mount that it adds them to, or the root.
	adds   bool
	target copywork.Path
}

// junction is a directory that has mounts somewhere below it.
type junction struct {
	tree.Dir
	at copywork.Path
	layout
}

func (l layout) join(dir tree.Dir, at copywork.Path) tree.Dir {
	l.mounts = slices.DeleteFunc(slices.Clone(l.mounts), func(m source.Mount) bool {
		return m.Path == at || !at.Contains(m.Path)
	})
	if len(l.mounts) == 0 {
		return dir
	}
	return &junction{dir, at, l}
}

// namesTowardMounts returns the names in this directory that are mounts, or that lead to a mount.
func (j *junction) namesTowardMounts() (names []string) {
	for _, m := range j.mounts {
		if name := m.Path.Names()[len(j.at.Names())].String(); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// mountAt returns the path of a name, and the mount there, if any.
func (j *junction) mountAt(name string) (copywork.Path, *source.Mount) {
	checked, _ := copywork.ParseName(name) // the zero Name finds no mount
	path := j.at.Join(checked)
	if i := slices.IndexFunc(j.mounts, func(m source.Mount) bool { return m.Path == path }); i >= 0 {
		return path, &j.mounts[i]
	}
	return path, nil
}

func refused(m *source.Mount) error {
	if m.Refusal.Code == copywork.MountBoundary {
		return refusal{m.Refusal, tree.ErrMount}
	}
	return m.Refusal
}

// missing reports whether the engine has yet to make a directory that leads to a mount.
func (j *junction) missing(name string, err error) bool {
	return errors.Is(err, fs.ErrNotExist) && slices.Contains(j.namesTowardMounts(), name)
}

func (j *junction) OpenDir(name string) (tree.Dir, error) {
	path, m := j.mountAt(name)
	var dir tree.Dir
	var err error
	switch {
	case m == nil:
		if dir, err = j.Dir.OpenDir(name); j.missing(name, err) {
			dir, err = j.openMissing(name, path)
		}
	case m.Dir == nil:
		err = refused(m)
	default:
		dir, err = treeDir(m.Dir.Reopen())
	}
	if err != nil || path == j.at {
		return dir, err
	}
	return j.join(dir, path), nil
}

// openMissing opens a directory that the engine has yet to make. A work that may add to it makes it
// as the engine would. Any other work only passes through.
func (j *junction) openMissing(name string, path copywork.Path) (tree.Dir, error) {
	if !j.adds || path.Contains(j.target) {
		return passage{}, nil
	}
	made := j.Mkdir(name, 0o755)
	if made != nil && !errors.Is(made, fs.ErrExist) {
		return nil, made
	}
	dir, err := j.Dir.OpenDir(name)
	if err != nil || made != nil {
		return dir, err
	}
	err = dir.SetAttr(tree.Attr{Mode: 0o755, Owner: &copywork.Owner{}})
	if err == nil {
		err = j.Sync()
	}
	if err != nil {
		_ = dir.Close()
		_ = j.RemoveDir(name)
		return nil, err
	}
	return dir, nil
}

func (j *junction) Lstat(name string) (tree.Info, error) {
	switch _, m := j.mountAt(name); {
	case m != nil && m.Dir != nil:
		return guestDir{m.Dir}.Stat()
	case m != nil:
		return tree.Info{}, refused(m)
	}
	info, err := j.Dir.Lstat(name)
	if j.missing(name, err) {
		return passage{}.Stat()
	}
	return info, err
}

// Names includes the mount points that the engine has yet to make.
func (j *junction) Names() iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		unseen := j.namesTowardMounts()
		for name, err := range j.Dir.Names() {
			unseen = slices.DeleteFunc(unseen, func(way string) bool { return way == name })
			if !yield(name, err) {
				return
			}
		}
		for _, name := range unseen {
			_, err := j.Dir.Lstat(name)
			if transient.Is(err) {
				yield("", err)
				return
			}
			if errors.Is(err, fs.ErrNotExist) && !yield(name, nil) {
				return
			}
		}
	}
}

func (j *junction) unwrap() tree.Dir { return j.Dir }
