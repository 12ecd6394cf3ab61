package change

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/symlink"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// place decides the final name of a file or tree that is sent to dst, and
// returns what has that name now.
func place(v tree.Volume, dst copywork.Path, p copywork.Placement, isTree bool) (copywork.Path, tree.Entry, error) {
	if err := tree.CheckPath(v.Limits, dst.String()); err != nil {
		return dst, tree.Entry{}, err
	}
	there, err := v.Lookup(dst)
	if err == nil && !there.Exists {
		err = checkNames(v, dst)
	}
	if err != nil {
		return dst, there, err
	}
	if err := checkNotLinkToDirectory(v, dst, there); err != nil {
		return dst, there, err
	}
	// A tree sent to a missing "dst/" becomes dst, as with docker cp.
	inside := there.Mode.IsDir() || p.Directory && !isTree
	switch {
	case p.Directory && there.Exists && !there.Mode.IsDir():
		return dst, there, v.NotDirectoryError(v.Show(dst), there)
	case inside && p.Name.IsZero() && !isTree:
		return dst, there, copywork.Errorf(copywork.IsADirectory, "%s names a directory", v.Show(dst)).
			WithRemedy("End the path with the file's name.")
	case inside && !p.Name.IsZero():
		dst = dst.Join(p.Name)
		if err := tree.CheckPath(v.Limits, dst.String()); err != nil {
			return dst, there, err
		}
		if there, err = v.Lookup(dst); err != nil {
			return dst, there, err
		}
	}
	return dst, there, v.CheckFits(v.Show(dst), there, isTree)
}

// checkNotLinkToDirectory refuses a destination that the caller named if it is a link to a directory. The caller
// meant "into that directory", and replacing a link such as /bin would wreck the sandbox.
func checkNotLinkToDirectory(v tree.Volume, dst copywork.Path, there tree.Entry) error {
	if there.Mode.Type() != fs.ModeSymlink || v.Local {
		return nil
	}
	directory, err := followToDirectory(v, dst)
	if transient.Is(err) {
		return err
	}
	if errors.Is(err, copywork.Forbidden) { // The link leads to a place that the volume hides, which may be a directory.
		return v.SymlinkError(v.Show(dst), there.LinkTarget).
			WithRemedy("Nothing was changed. To replace the link, remove it first.")
	}
	if err != nil {
		return nil //nolint:nilerr // the link leads to no directory of the sandbox
	}
	return v.SymlinkError(v.Show(dst), there.LinkTarget).
		WithRemedy(fmt.Sprintf("Nothing was changed. To put something into that directory, name %s. "+
			"To replace the link, remove it first.", copywork.Printable(directory.String())))
}

// followToDirectory returns the link-free path of the directory to which path leads, and fails if there is none.
// A mount point counts as a directory, even if it cannot be entered.
func followToDirectory(v tree.Volume, path copywork.Path) (copywork.Path, error) {
	if v.AllMounts != nil {
		v.Root = v.AllMounts
	}
	resolved, err := symlink.Resolve(path, func(p copywork.Path) (string, error) {
		there, err := v.Lookup(p)
		if errors.Is(err, copywork.MountBoundary) {
			return "", nil
		}
		return there.LinkTarget, err
	})
	if err != nil || resolved.IsRoot() {
		return resolved, err
	}
	return resolved, v.WithDir(resolved.Dir(), func(parent tree.Dir) error {
		info, err := parent.Lstat(resolved.Base().String())
		switch {
		case errors.Is(err, tree.ErrMount) || err == nil && info.Mode.IsDir():
			return nil
		case err == nil:
			return syscall.ENOTDIR
		}
		return err
	})
}

// checkNames asks the filesystem about each long name of a new path. Below a missing
// parent, it would otherwise refuse one only after that parent had been made.
func checkNames(v tree.Volume, path copywork.Path) error {
	const alwaysFits = 128
	for _, name := range path.Names() {
		if len(name.String()) <= alwaysFits {
			continue
		}
		if _, err := v.Root.Lstat(name.String()); errors.Is(err, syscall.ENAMETOOLONG) {
			return v.Explain(v.Show(path), err)
		}
	}
	return nil
}
