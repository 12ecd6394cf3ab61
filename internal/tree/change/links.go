package change

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/codec"
)

func (u *unpacker) createSymlink(dir tree.Dir, path copywork.Path, target string, attr tree.Attr) error {
	if target == "" || strings.Contains(target, "\x00") {
		return codec.BadArchive("the symlink %q in the tar has no valid target", tree.Relative(path))
	}
	guarded := u.v.Local && !u.v.UnsafeLinks
	if guarded && tree.CouldLeave(path, target) {
		return u.skip(path, tree.OutwardLinkError(path, target))
	}
	name := path.Base().String()
	err := u.createOrReplace(dir, name, func() error { return dir.Symlink(target, name, attr) })
	if err != nil || !guarded || !u.merges {
		return err
	}
	return u.links.add(path)
}

// createHardLink resolves its target inside the staging directory, so it can reach
// only what this same copy wrote.
func (u *unpacker) createHardLink(dir tree.Dir, path copywork.Path, target string, attr tree.Attr) error {
	from, err := copywork.ParsePath(target)
	if err != nil {
		return copywork.AsError(err).Within("in the tar, the hard link " + tree.Relative(path))
	}
	staging := tree.Volume{Root: u.cursor.root.dir}
	original, err := staging.Lookup(from)
	switch mode, wasSkipped := u.special[from]; {
	case err != nil:
		return copywork.AsError(err).Within("in the tar, the hard link " + tree.Relative(path))
	case !original.Exists && wasSkipped:
		return u.skipSpecial(path, mode)
	case !original.Exists || original.Mode.IsDir():
		return codec.BadArchive(
			"the hard link %q in the tar points at %q, which is not a file earlier in the tar",
			tree.Relative(path),
			target,
		)
	case from == path:
		return nil // GNU tar, given one file twice
	case original.Mode.Type() == fs.ModeSymlink:
		return u.createSymlink(dir, path, original.LinkTarget, attr)
	}
	parent, err := staging.OpenDir(from.Dir())
	if err != nil {
		return err
	}
	defer staging.Release(parent)
	name := path.Base().String()
	err = u.createOrReplace(dir, name, func() error { return parent.Link(from.Base().String(), dir, name) })
	if err != nil {
		return err
	}
	u.job.Receipt.Files++
	u.job.Receipt.Bytes += original.Size
	u.job.Advance(original.Size)
	return nil
}

// mergedLinks remembers the links of a merge on a Local volume. Each link's own target stays inside the copy, but it
// may lead outside through a link that the destination already had. That can be decided only when all have arrived.
type mergedLinks struct {
	paths []copywork.Path
	bytes int
}

func (l *mergedLinks) add(path copywork.Path) error {
	const maxBytes = 64 << 20
	const pathCost = 24 // a string's header and padding
	l.bytes += len(tree.Relative(path)) + pathCost
	if l.bytes > maxBytes {
		return copywork.Errorf(copywork.LimitExceeded, "the paths of a merge's symlinks take more than the limit of %d bytes",
			maxBytes).
			WithRemedy("Copy to a new directory, or with --replace.")
	}
	l.paths = append(l.paths, path)
	return nil
}

// removeOutward removes and reports the links that would lead out once they are merged.
func (l *mergedLinks) removeOutward(ctx context.Context, u *unpacker) error {
	// A removal can uncover the destination's own link of that name, so look again.
	for before := -1; before != len(l.paths); {
		before = len(l.paths)
		var kept []copywork.Path
		for _, path := range l.paths {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			leaves, err := u.leavesWhenMerged(path)
			if err != nil {
				return err
			}
			if !leaves {
				kept = append(kept, path)
			} else if err := u.dropLink(path); err != nil {
				return err
			}
		}
		l.paths = kept
	}
	return nil
}

func (u *unpacker) dropLink(path copywork.Path) error {
	dir, err := u.enter(path.Dir())
	if err == nil {
		err = dir.Remove(path.Base().String())
	}
	if err != nil {
		return u.v.Explain(tree.Relative(path), err)
	}
	return u.skip(path, copywork.Errorf(copywork.Symlink,
		"%s is a symlink that could lead out of the copy through what the destination holds (--unsafe-links keeps it)",
		tree.Relative(path)))
}

// leavesWhenMerged reports whether a link will lead outside the copy after the merge. A path that cannot be examined
// counts as outside.
func (u *unpacker) leavesWhenMerged(link copywork.Path) (bool, error) {
	const maxHops = 64 // no system follows more
	at := link.Dir()
	rest := []string{link.Base().String()}
	for hops := 0; len(rest) > 0 && hops <= maxHops; {
		part := rest[0]
		rest = rest[1:]
		switch {
		case part == "" || part == ".":
			continue
		case part == ".." && !at.IsRoot():
			at = at.Dir()
			continue
		}
		name, err := copywork.ParseName(part) // which refuses a ".." at the top
		if err != nil || tree.CheckPath(u.v.Limits, at.String()) != nil {
			return true, nil //nolint:nilerr // a name that no copy can have counts as a way out
		}
		switch there, err := u.lookMerged(at.Join(name)); {
		case transient.Is(err):
			return false, err
		case err != nil || tree.IsAbsolute(there.LinkTarget):
			return true, nil //nolint:nilerr // a name that cannot be looked at counts as a way out
		case there.Mode.Type() == fs.ModeSymlink:
			hops++
			rest = append(strings.Split(there.LinkTarget, "/"), rest...)
		case there.Exists && !there.Mode.IsDir():
			return false, nil
		default:
			at = at.Join(name)
		}
	}
	return false, nil
}

// lookMerged describes what will be at path in the destination after the merge.
func (u *unpacker) lookMerged(path copywork.Path) (tree.Entry, error) {
	if staged, err := (tree.Volume{Root: u.cursor.root.dir}).Lookup(path); err != nil || staged.Exists {
		return staged, err
	}
	there, err := u.v.Lookup(u.inTarget(path))
	if errors.Is(err, copywork.NotADirectory) || errors.Is(err, copywork.Symlink) {
		return tree.Entry{}, nil // what is above it gives way to a staged directory, or fails the merge
	}
	return there, err
}
