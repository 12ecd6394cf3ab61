package tree

import (
	"context"
	"errors"
	"io/fs"

	"example.com/sluice/copywork"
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

// shielded returns the attributes that an entry has while the tree arrives. A public entry stays the receiver's.
// Any other must belong to its owner to be readable, and loses its write bits.
func shielded(final Attr, kind fs.FileMode) Attr {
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
func setDirAttr(dir Dir, attr Attr) error {
	if attr.Owner != nil && !isPublic(attr.Mode|fs.ModeDir) {
		first := attr
		first.Mode |= 0o055
		if err := dir.SetAttr(first); err != nil {
			return err
		}
	}
	return dir.SetAttr(attr)
}

// shield remembers the entries that have yet to get their final attributes. A copy has one only if it gives its
// files to another user than the receiver and the guest's root.
type shield struct {
	// entries has each directory after all that is in it.
	entries []shieldedEntry
	size    int
	memory  loan
}

type shieldedEntry struct {
	// dir is the directory itself, or the one that holds file.
	dir  copywork.Path
	file Writer // suspended
	// id is that of a directory. A guest that owns one of its parents could put another in its place.
	id    FileID
	mode  fs.FileMode
	owner *copywork.Owner
}

// newShield returns nil if a shield would protect the copy from nobody. root is the new staging directory.
func newShield(root Info, owner *copywork.Owner) *shield {
	if owner == nil || owner.UID == root.UID || *owner == (copywork.Owner{}) {
		return nil
	}
	return &shield{memory: loan{from: memoryBudget}}
}

func (s *shield) add(entry shieldedEntry, name string) {
	const entrySize = 160 // with its Writer
	s.entries = append(s.entries, entry)
	s.size += entrySize + len(name)
}

// hasRoom reports whether there is memory for the entries that one more header of a tar may add.
func (s *shield) hasRoom() bool {
	return s.size < walkMemory+s.memory.amount || s.memory.grow(walkMemory)
}

// handOver gives the entries their final attributes, and passes each to the syncer.
func (s *shield) handOver(ctx context.Context, root Dir, durable *syncer) error {
	staging := Volume{Root: root}
	dir, at := root, copywork.Path{}
	defer func() { staging.release(dir) }()
	for _, entry := range s.entries {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if entry.dir != at {
			next, err := staging.open(entry.dir)
			if err != nil {
				return err
			}
			staging.release(dir)
			dir, at = next, entry.dir
		}
		var part interface {
			syncable
			SetAttr(Attr) error
		} = entry.file
		if entry.file == nil {
			if err := requireID(dir, entry.id); err != nil {
				return err
			}
			part = dir
			dir, at = root, copywork.Path{} // the syncer closes it
		} else if err := dir.Resume(entry.file); err != nil {
			return err
		}
		err := part.SetAttr(Attr{Mode: entry.mode, Owner: entry.owner})
		if err := errors.Join(err, durable.add(part)); err != nil {
			return err
		}
	}
	return nil
}

// requireID fails with ErrDisturbed if dir, which was opened by its name, is not the directory that was staged.
func requireID(dir Dir, id FileID) error {
	info, err := dir.Stat()
	if err == nil && info.ID != id {
		return ErrDisturbed
	}
	return err
}
