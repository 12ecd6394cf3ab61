package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/symlink"
	"example.com/sluice/internal/transient"
)

// place decides the final name of a file or tree that is sent to dst, and
// returns what has that name now.
func (v Volume) place(dst copywork.Path, p copywork.Placement, isTree bool) (copywork.Path, found, error) {
	if err := v.Limits.checkPath(dst.String()); err != nil {
		return dst, found{}, err
	}
	there, err := v.look(dst)
	if err == nil && !there.exists {
		err = v.checkNames(dst)
	}
	if err != nil {
		return dst, there, err
	}
	if err := v.checkNotLinkToDirectory(dst, there); err != nil {
		return dst, there, err
	}
	// A tree sent to a missing "dst/" becomes dst, as with docker cp.
	inside := there.Mode.IsDir() || p.Directory && !isTree
	switch {
	case p.Directory && there.exists && !there.Mode.IsDir():
		return dst, there, v.notDirectory(v.show(dst), there)
	case inside && p.Name.IsZero() && !isTree:
		return dst, there, copywork.Errorf(copywork.IsADirectory, "%s names a directory", v.show(dst)).
			WithRemedy("End the path with the file's name.")
	case inside && !p.Name.IsZero():
		dst = dst.Join(p.Name)
		if err := v.Limits.checkPath(dst.String()); err != nil {
			return dst, there, err
		}
		if there, err = v.look(dst); err != nil {
			return dst, there, err
		}
	}
	return dst, there, v.fits(v.show(dst), there, isTree)
}

// checkNotLinkToDirectory refuses a destination that the caller named if it is a link to a directory. The caller
// meant "into that directory", and replacing a link such as /bin would wreck the sandbox.
func (v Volume) checkNotLinkToDirectory(dst copywork.Path, there found) error {
	if there.Mode.Type() != fs.ModeSymlink || v.Local {
		return nil
	}
	directory, err := v.followToDirectory(dst)
	if transient.Is(err) {
		return err
	}
	if err != nil {
		return nil //nolint:nilerr // the link leads to no directory of the sandbox
	}
	return v.isSymlink(v.show(dst), there.target).
		WithRemedy(fmt.Sprintf("Nothing was changed. To put something into that directory, name %s. "+
			"To replace the link, remove it first.", copywork.Printable(directory.String())))
}

// followToDirectory returns the link-free path of the directory to which path leads, and fails if there is none.
// A mount point counts as a directory, even if it cannot be entered.
func (v Volume) followToDirectory(path copywork.Path) (copywork.Path, error) {
	if v.AllMounts != nil {
		v.Root = v.AllMounts
	}
	resolved, err := symlink.Resolve(path, func(p copywork.Path) (string, error) {
		there, err := v.look(p)
		if errors.Is(err, copywork.MountBoundary) {
			return "", nil
		}
		return there.target, err
	})
	if err != nil || resolved.IsRoot() {
		return resolved, err
	}
	return resolved, v.in(resolved.Dir(), func(parent Dir) error {
		info, err := parent.Lstat(resolved.Base().String())
		switch {
		case errors.Is(err, ErrMount) || err == nil && info.Mode.IsDir():
			return nil
		case err == nil:
			return syscall.ENOTDIR
		}
		return err
	})
}

// checkNames asks the filesystem about each long name of a new path. Below a missing
// parent, it would otherwise refuse one only after that parent had been made.
func (v Volume) checkNames(path copywork.Path) error {
	const alwaysFits = 128
	for _, name := range path.Names() {
		if len(name.String()) <= alwaysFits {
			continue
		}
		if _, err := v.Root.Lstat(name.String()); errors.Is(err, syscall.ENAMETOOLONG) {
			return v.explain(v.show(path), err)
		}
	}
	return nil
}

// fits reports why a file or tree cannot land on what is there. A file takes the
// place of anything but a directory; a tree joins only a directory.
func (v Volume) fits(at string, there found, isTree bool) error {
	switch {
	case !there.exists || there.Mode.IsDir() == isTree:
		return nil
	case isTree:
		return v.notDirectory(at, there)
	}
	return isDirectory(at, "A file cannot take a directory's place. Remove it, or choose another name.")
}
