package change

import (
	"cmp"
	"errors"
	"io/fs"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// The directories of a staged tree. In a merge, one that the target has already only stands in for it: the merge
// moves its entries over, and gives the existing directory its mode and time.

// prepareRoot makes the new staging directory stand in for the top of the tree.
func (u *unpacker) prepareRoot() error {
	root := &u.cursor.root
	info, err := root.dir.Stat()
	if err != nil {
		return err
	}
	u.cursor.protection = newWriteProtection(info, u.plan.Owner)
	if u.merges {
		existing, err := u.findExistingDir(copywork.Path{})
		if err != nil {
			return err
		}
		root.merges = true
		root.defaults = existing.defaults
	}
	// Inside its target, the staging directory has inherited the defaults already.
	if u.merges && u.plan.Anchor != u.plan.Target {
		if err := root.dir.SetDefaults(root.defaults); err != nil {
			return err
		}
	}
	return u.setRootAccess()
}

// setRootAccess lets those users into the staging directory who will be let into the top of the tree.
func (u *unpacker) setRootAccess() error {
	final := tree.Attr{Mode: u.top.Mode, Owner: u.plan.Owner}
	if u.merges {
		final.Owner = u.standInOwner(u.existing.Info)
	}
	if u.merges && !u.takesSourceAttrs() {
		final.Mode = u.existing.Mode.Perm()
		if u.plan.Anchor == u.plan.Target {
			final.Mode = defaultDirMode // the target itself keeps out whom it should
		}
	}
	attr := tree.Attr{Mode: ownerAll}
	switch {
	case u.rootClosed:
	case isPublic(final.Mode | fs.ModeDir):
		attr.Mode = defaultDirMode
	case u.cursor.protection != nil && final.Owner != nil:
		attr = protectedAttr(final, fs.ModeDir)
	}
	attr.KeepSharing = true
	return setDirAttr(u.cursor.root.dir, attr)
}

// standInOwner returns the owner of the staged directory that stands in for an existing one. The copy's owner gets
// it only if the existing one is theirs too. They could otherwise have the merge put files where they may not write.
func (u *unpacker) standInOwner(existing tree.Info) *copywork.Owner {
	if u.plan.Owner != nil && u.plan.Owner.UID == existing.UID {
		return u.plan.Owner
	}
	return nil
}

// existingDir is a directory of the target.
type existingDir struct {
	tree.Info
	exists   bool
	defaults tree.Defaults
}

// findExistingDir describes the directory that the target has at a path of the staged tree, if any.
func (u *unpacker) findExistingDir(path copywork.Path) (e existingDir, err error) {
	whole := u.inTarget(path)
	there, err := u.v.Lookup(whole)
	if err == nil && there.Mode.IsDir() {
		e = existingDir{Info: there.Info, exists: true}
		err = u.v.WithDir(whole, func(dir tree.Dir) (err error) {
			e.defaults, err = dir.Defaults()
			return err
		})
	}
	if transient.Is(err) {
		return e, err
	}
	return e, nil // the merge reports whatever else is in its way
}

// inTarget returns the path that an entry will have once it is published.
func (u *unpacker) inTarget(path copywork.Path) copywork.Path {
	whole := u.plan.Target
	for _, name := range path.Names() {
		whole = whole.Join(name)
	}
	return whole
}

// newLevel describes a directory of the cursor's current one. stated is nil for a parent that the tar left out.
func (u *unpacker) newLevel(path copywork.Path, stated *tree.Attr) (openLevel, error) {
	parent := u.cursor.top()
	l := openLevel{path: path, attr: tree.Attr{Mode: defaultDirMode, Owner: u.plan.Owner}, defaults: parent.defaults}
	if stated != nil {
		l.attr = *stated
	}
	if !parent.merges {
		return l, nil
	}
	existing, err := u.findExistingDir(path)
	if err != nil || !existing.exists {
		return l, err
	}
	l.merges = true
	l.defaults = existing.defaults
	l.attr.Owner = u.standInOwner(existing.Info)
	if stated == nil { // the tar says nothing about it, so it must stay as it is
		l.attr.Mode = existing.Mode.Perm()
		l.attr.ModTime = implicitDirTime
	}
	// A stand-in has no sticky bit. Anyone could put a file in this one, and have it replace another user's.
	ownedByUser := u.cursor.protection != nil && l.attr.Owner != nil
	if l.attr.Mode&0o002 != 0 && !ownedByUser && !u.rootClosed {
		u.rootClosed = true
		return l, u.setRootAccess()
	}
	return l, nil
}

// mkdir makes the directory of a level. One that is to be private is made so, unless it has an owner to let in
// first; see setDirAttr.
func (u *unpacker) mkdir(l openLevel) error {
	mode := ownerAll
	if isPublic(l.attr.Mode|fs.ModeDir) || u.cursor.protection != nil && l.attr.Owner != nil {
		mode = defaultDirMode
	}
	return u.cursor.dir().Mkdir(l.path.Base().String(), mode)
}

// createDir makes and enters a directory that the tar lists.
func (u *unpacker) createDir(dir tree.Dir, path copywork.Path, attr tree.Attr) error {
	l, err := u.newLevel(path, &attr)
	if err != nil {
		return err
	}
	name := path.Base().String()
	err = u.createOrReplace(dir, name, func() error {
		err := u.mkdir(l)
		if !errors.Is(err, fs.ErrExist) || u.v.Local || u.cursor.protection != nil {
			return err
		}
		info, statErr := dir.Lstat(name)
		if statErr == nil && info.Mode.IsDir() {
			return dir.Unlock(name) // a directory that is named again keeps its contents
		}
		return cmp.Or(statErr, err)
	})
	if err != nil {
		return err
	}
	return u.cursor.push(l)
}

// enter moves the cursor to path, making the parents that the tar left out.
func (u *unpacker) enter(path copywork.Path) (tree.Dir, error) {
	missing, err := u.cursor.leaveUntil(path)
	if err != nil {
		return nil, err
	}
	for _, name := range missing {
		if err := u.enterParent(name); err != nil {
			return nil, err
		}
	}
	return u.cursor.dir(), nil
}

func (u *unpacker) enterParent(name copywork.Name) error {
	dir := u.cursor.dir()
	at := u.cursor.path().Join(name)
	staged, err := tree.LookupIn(dir, name.String())
	if err != nil {
		return err
	}
	if staged.Exists && !staged.Mode.IsDir() {
		return u.v.NotDirectoryError(tree.Relative(at), staged).Within("in the tar").
			WithRemedy("Nothing was changed. Make the tar again without the entries below it.")
	}
	l, err := u.newLevel(at, nil)
	switch {
	case err != nil:
	case staged.Exists:
		l.attr = tree.Attr{Mode: staged.Mode.Perm(), ModTime: staged.ModTime}
		l.revisited = true
		if isLocked(staged.Mode) && u.cursor.protection == nil { // a receiver that uses write protection may override modes
			err = dir.Unlock(name.String())
		}
	default:
		if err = errors.Join(u.meter.AddEntry(at.String()), u.floor.reserve(entryCost)); err == nil {
			err = u.mkdir(l)
		}
	}
	if err != nil {
		return err
	}
	return u.cursor.push(l)
}
