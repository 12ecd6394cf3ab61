package change

import (
	"errors"
	"io/fs"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// withParents runs use on the directory at path, making it first if need be.
func withParents(v tree.Volume, plan Plan, path copywork.Path, use func(tree.Dir) error) error {
	dir, reached, err := v.Descend(path)
	if err != nil {
		return err
	}
	defer func() { v.Release(dir) }()
	for _, name := range path.Names()[len(reached.Names()):] {
		reached = reached.Join(name)
		attr := tree.Attr{Mode: defaultDirMode, Owner: plan.Owner}
		if plan.Private && reached == path {
			attr.Mode = ownerAll
		}
		next, err := makeDir(plan, dir, name.String(), attr)
		if err != nil {
			return v.ExplainDir(dir, name.String(), v.Show(reached), err)
		}
		v.Release(dir)
		dir = next
	}
	return use(dir)
}

func parentName(id string) string { return stagingName(id) + "-parent" }

// makeDir prepares a directory under a staging name and then renames it, so that no crash can leave it in place with
// the wrong owner or mode. It is not an error if another work makes the directory first.
func makeDir(plan Plan, parent tree.Dir, name string, attr tree.Attr) (tree.Dir, error) {
	hidden := parentName(plan.Work)
	if err := parent.Mkdir(hidden, defaultDirMode); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	err := prepareDir(plan, parent, hidden, attr)
	crash.At("tree.parent")
	if err == nil {
		err = renameIfAbsent(parent, hidden, parent, name)
	}
	if err != nil {
		if leftBehind := parent.RemoveDir(hidden); transient.Is(leftBehind) {
			return nil, leftBehind
		}
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if err := plan.sync(parent); err != nil {
		return nil, err
	}
	return parent.OpenDir(name)
}

func prepareDir(plan Plan, parent tree.Dir, name string, attr tree.Attr) error {
	dir, err := parent.OpenDir(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := setDirAttr(dir, attr); err != nil {
		return err
	}
	return plan.sync(dir)
}
