package change

import (
	"context"
	"errors"
	"io/fs"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/internal/fsync"
)

// A tree is staged among the guest's own files, where its watchers, find and git come upon it. So a staged entry
// can be read by exactly those who can read it once it is published. But until the whole tree has arrived, its future
// owner cannot change it: a formatter or "git clean" in the guest would otherwise alter the copy unnoticed.

// isPublic reports whether every user may read a file, or list and enter a directory, of this mode.
func isPublic(mode fs.FileMode) bool {
	needed := fs.FileMode(0o044)
	if mode.IsDir() {
		needed = 0o055
	}
	return mode&needed == needed
}

// protectedAttr returns the attributes that an entry has while the tree arrives. A public entry stays the receiver's.
// Any other must belong to its owner to be readable, and loses its write bits.
func protectedAttr(final tree.Attr, kind fs.FileMode) tree.Attr {
	attr := final
	if isPublic(final.Mode | kind) {
		attr.Owner = nil
		attr.Mode &^= 0o022
	} else if attr.Owner != nil {
		attr.Mode &^= 0o222
	} else {
		attr.Mode &= ownerAll // it stands in for a directory that may have another group
	}
	return attr
}

// setDirAttr is SetAttr for a directory that is public so far. It changes the owner before the mode, so that the
// new owner is not locked out in between.
func setDirAttr(dir tree.Dir, attr tree.Attr) error {
	if attr.Owner != nil && !isPublic(attr.Mode|fs.ModeDir) {
		first := attr
		first.Mode |= 0o055
		if err := dir.SetAttr(first); err != nil {
			return err
		}
	}
	return dir.SetAttr(attr)
}

// writeProtection remembers the entries that have yet to get their final attributes. A copy has one only if it gives
// its files to a user other than the receiver and the guest's root.
type writeProtection struct {
	// entries has each directory after all that is in it.
	entries []protectedEntry
	size    int
	memory  tree.Loan
}

type protectedEntry struct {
	// dir is the directory itself, or the one that holds file.
	dir  copywork.Path
	file tree.Writer // suspended
	// id is that of a directory. A guest that owns one of its parents could put another in its place.
	id    tree.FileID
	mode  fs.FileMode
	owner *copywork.Owner
}

// newWriteProtection returns nil if no other user could change the copy. root is the new staging directory.
func newWriteProtection(root tree.Info, owner *copywork.Owner) *writeProtection {
	if owner == nil || owner.UID == root.UID || *owner == (copywork.Owner{}) {
		return nil
	}
	return &writeProtection{memory: tree.MemoryBudget.NewLoan()}
}

func (p *writeProtection) add(entry protectedEntry, name string) {
	const entrySize = 160 // with its Writer
	p.entries = append(p.entries, entry)
	p.size += entrySize + len(name)
}

// hasRoom reports whether there is memory for the entries that one more header of a tar may add.
func (p *writeProtection) hasRoom() bool {
	return p.size < tree.MemoryStep+p.memory.Amount() || p.memory.Grow(tree.MemoryStep)
}

// applyFinalAttrs gives the entries their final attributes, and passes each to the fsync batcher.
func (p *writeProtection) applyFinalAttrs(ctx context.Context, root tree.Dir, durable *fsync.Batcher) error {
	staging := tree.Volume{Root: root}
	dir, at := root, copywork.Path{}
	defer func() { staging.Release(dir) }()
	for _, entry := range p.entries {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if entry.dir != at {
			next, err := staging.OpenDir(entry.dir)
			if err != nil {
				return err
			}
			staging.Release(dir)
			dir, at = next, entry.dir
		}
		var part interface {
			fsync.File
			SetAttr(tree.Attr) error
		} = entry.file
		if entry.file == nil {
			if err := requireID(dir, entry.id); err != nil {
				return err
			}
			part = dir
			dir, at = root, copywork.Path{} // the batcher closes it
		} else if err := dir.Resume(entry.file); err != nil {
			return err
		}
		err := part.SetAttr(tree.Attr{Mode: entry.mode, Owner: entry.owner})
		if err := errors.Join(err, durable.Add(part)); err != nil {
			return err
		}
	}
	return nil
}

// requireID fails with ErrDisturbed if dir, which was opened by its name, is not the directory that was staged.
func requireID(dir tree.Dir, id tree.FileID) error {
	info, err := dir.Stat()
	if err == nil && info.ID != id {
		return tree.ErrDisturbed
	}
	return err
}

const (
	defaultFileMode fs.FileMode = 0o644
	defaultDirMode  fs.FileMode = 0o755
	ownerAll        fs.FileMode = 0o700
)

// isLocked reports whether a directory's mode keeps its own owner from changing it.
func isLocked(mode fs.FileMode) bool { return mode&ownerAll != ownerAll }
