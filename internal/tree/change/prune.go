package change

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"syscall"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/internal/record"
)

// pruner carries out a sync's list of what to delete. A record.Passage stays, and gets the mode and time that the list
// gives. A record.Obstacle is emptied. Every other entry is deleted.
//
// It removes one listed entry at a time and never a whole tree, so what was not in the
// destination's index cannot be lost. After a crash it simply runs again.
type pruner struct {
	v       tree.Volume
	plan    Plan
	list    *record.Reader
	receipt *copywork.Receipt
}

// withDeletions runs use on the plan's list, if it has one.
func withDeletions(v tree.Volume, plan Plan, receipt *copywork.Receipt, use func(pruner) error) error {
	read := func(list io.Reader) error {
		p := pruner{v, plan, record.NewReader(list, v.Limits), receipt}
		if err := use(p); err != nil {
			return err
		}
		return p.list.Finish()
	}
	switch {
	case plan.deletionsInMemory != nil:
		return read(bytes.NewReader(plan.deletionsInMemory))
	case plan.Deletions == nil:
		return nil
	}
	return v.WithDir(plan.Anchor, func(anchor tree.Dir) error {
		file, info, err := anchor.Open(deletionsName(plan.Work))
		if err == nil {
			defer file.Close()
		}
		if transient.Is(err) {
			return err
		}
		if err != nil || info.ID != *plan.Deletions {
			return copywork.Errorf(copywork.Conflict, "the staged list of what to delete was removed or replaced")
		}
		return read(io.NewSectionReader(file, 0, info.Size))
	})
}

// emptyObstacles comes before the merge, and empties the directories whose places it will give to files.
func emptyObstacles(v tree.Volume, plan Plan, staged, target tree.Dir) error {
	return withDeletions(
		v,
		plan,
		new(copywork.Receipt),
		func(p pruner) error { return p.emptyObstacles(staged, target, "", 1) },
	)
}

func (p pruner) emptyObstacles(staged, target tree.Dir, prefix string, depth int) error {
	for r := range p.list.Level(depth) {
		if r.Kind != record.Passage && r.Kind != record.Obstacle {
			continue
		}
		rel := tree.Join(prefix, r.Name)
		mine, err := staged.Lstat(r.Name)
		switch {
		case err != nil: // nothing is staged for it, or not any more
		case r.Kind == record.Passage:
			err = withBoth(
				staged,
				target,
				r.Name,
				func(staged, target tree.Dir) error { return p.emptyObstacles(staged, target, rel, depth+1) },
			)
		case !mine.Mode.IsDir():
			err = p.withDir(target, r, func(dir tree.Dir) error { return p.deleteListed(dir, rel, depth+1) })
		}
		if err != nil && !isGone(err) {
			return p.v.Explain(rel, err)
		}
	}
	return nil
}

// prune comes after the merge, and counts what has gone.
func prune(v tree.Volume, plan Plan, receipt *copywork.Receipt) error {
	err := withDeletions(v, plan, receipt, func(p pruner) error {
		return v.WithDir(plan.Target, func(target tree.Dir) error {
			if err := p.deleteListed(target, "", 1); err != nil {
				return err
			}
			crash.At("tree.pruned")
			return plan.sync(target)
		})
	})
	if err != nil {
		return partial(err, "all files arrived, but deleting stopped after %d entries", receipt.Deleted).
			WithRemedy("Fix the cause, and sync again.")
	}
	return nil
}

// isGone reports whether an error says that a directory, or one on the way to it, no longer exists.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, tree.ErrSymlink)
}

// deleteListed deletes the listed entries of dir. If dir is nil, it is gone already, and they all count as deleted.
func (p pruner) deleteListed(dir tree.Dir, prefix string, depth int) error {
	for r := range p.list.Level(depth) {
		rel := tree.Join(prefix, r.Name)
		switch err := p.deleteEntry(dir, r, rel, depth); {
		case errors.Is(err, fs.ErrExist), errors.Is(err, tree.ErrMount):
			why := copywork.Errorf(copywork.Conflict, "%s was not deleted, because it changed during the sync", rel)
			p.receipt.AddSkips(1, copywork.Skip{Path: rel, Reason: why.Code, Detail: why.Message})
		case err != nil:
			return p.v.Explain(rel, err)
		case r.Kind != record.Passage && r.Kind != record.Obstacle:
			p.receipt.Deleted++
			crash.At("tree.pruning")
		}
	}
	return nil
}

// deleteEntry fails with fs.ErrExist if what has the name is not what was listed.
func (p pruner) deleteEntry(dir tree.Dir, r record.Record, rel string, depth int) (err error) {
	var there tree.Entry
	if dir != nil {
		there, err = tree.LookupIn(dir, r.Name)
	}
	switch {
	case err != nil:
		return err
	case !there.Exists, r.Kind == record.Obstacle && !there.Mode.IsDir():
		return p.deleteListed(nil, rel, depth+1)
	case r.Kind == record.Obstacle:
		return nil // what was to take its place did not come
	case r.Kind.IsDir() != there.Mode.IsDir(), !r.Kind.IsDir() && r.Inode != there.ID.Inode:
		return fs.ErrExist
	case r.Kind.IsDir():
		err = p.deleteDir(dir, r, rel, depth)
	default:
		err = dir.Remove(r.Name)
	}
	if isGone(err) || errors.Is(err, syscall.EISDIR) {
		return fs.ErrExist
	}
	return err
}

func (p pruner) deleteDir(parent tree.Dir, r record.Record, rel string, depth int) error {
	// A directory that is to go may have to stay after all.
	restore := func(dir tree.Dir) error {
		err := dir.SetAttr(tree.Attr{Mode: r.Mode.Perm(), ModTime: r.ModTime, KeepSharing: true})
		if errors.Is(err, fs.ErrPermission) {
			err = nil // it is another user's, which the merge has reported
		}
		return errors.Join(err, p.plan.sync(dir))
	}
	err := p.withDir(parent, r, func(dir tree.Dir) error {
		if err := p.deleteListed(dir, rel, depth+1); err != nil || r.Kind != record.Passage {
			return err
		}
		return restore(dir)
	})
	if err != nil || r.Kind == record.Passage {
		return err
	}
	if err = parent.RemoveDir(r.Name); errors.Is(err, fs.ErrExist) {
		return cmp.Or(p.withDir(parent, r, restore), err)
	}
	return err
}

// withDir runs use on the directory that r names, which it first makes writable.
func (p pruner) withDir(parent tree.Dir, r record.Record, use func(tree.Dir) error) error {
	if err := unlockIfLocked(parent, r.Name); transient.Is(err) { // if another error matters, the next step meets it
		return err
	}
	dir, err := parent.OpenDir(r.Name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(dir)
}
