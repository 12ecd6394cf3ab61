package change

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

const (
	// maxOpenLevels bounds the descriptors that a removal or survey holds,
	// however deep a guest has made its tree.
	maxOpenLevels = 300
	// maxPasses bounds the wait for a guest that refills what is being emptied.
	maxPasses = 64
)

// fileCount counts regular files and their bytes.
type fileCount struct{ files, bytes int64 }

func (c *fileCount) count(info tree.Info) {
	if info.Mode.IsRegular() {
		c.files++
		c.bytes += info.Size
	}
}

// countRemovable counts what is at path, and fails if a mount would block its removal.
func countRemovable(ctx context.Context, v tree.Volume, path copywork.Path) (count fileCount, err error) {
	err = v.WithDir(
		path.Dir(),
		func(dir tree.Dir) error { return count.add(ctx, dir, path.Base().String(), v.Show(path), 0) },
	)
	return count, err
}

func (c *fileCount) add(ctx context.Context, parent tree.Dir, name, at string, depth int) error {
	info, err := parent.Lstat(name)
	if errors.Is(err, tree.ErrMount) {
		return copywork.Errorf(copywork.MountBoundary, "%s is another mount", at).WithRemedy("Unmount it first.")
	}
	if transient.Is(err) {
		return err
	}
	if depth > 0 && strings.HasPrefix(name, copywork.StagingPrefix) {
		c = new(fileCount) // A staging name belongs to another work, so its files are not counted.
	}
	c.count(info)
	if !info.Mode.IsDir() || depth >= maxOpenLevels {
		return context.Cause(ctx)
	}
	dir, err := parent.OpenDir(name)
	if transient.Is(err) {
		return err
	}
	if err != nil {
		return context.Cause(ctx) // what cannot be seen is left to the removal
	}
	defer dir.Close()
	for name, err := range dir.Names() {
		if err == nil {
			err = c.add(ctx, dir, name, tree.Join(at, name), depth+1)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// drain calls take, which moves or removes an entry, until dir is empty. Some
// filesystems skip entries of a directory that changes while it is listed.
func drain(dir tree.Dir, workers workerPool, take func(name string) error) error {
	for range maxPasses {
		if took, err := workers.each(dir.Names(), take); err != nil || !took {
			return err
		}
	}
	return copywork.Errorf(copywork.Conflict, "a directory was refilled %d times while it was being emptied", maxPasses)
}

// removeAll removes name and all below it, and counts what it removed.
func removeAll(parent tree.Dir, name string) (fileCount, error) {
	var r remover
	for {
		r.movedUp = false
		if err := r.remove(parent, name, 0); err == nil || !r.movedUp {
			return r.fileCount, err
		}
	}
}

type remover struct {
	fileCount
	top     tree.Dir
	movedUp bool
}

func (r *remover) remove(parent tree.Dir, name string, depth int) error {
	info, err := parent.Lstat(name)
	switch {
	case err != nil:
	case !info.Mode.IsDir():
		if err = parent.Remove(name); err == nil {
			r.count(info)
		}
	default:
		if isLocked(info.Mode) {
			_ = parent.Unlock(name) // if this matters, the next step says so
		}
		err = r.removeDir(parent, name, depth)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (r *remover) removeDir(parent tree.Dir, name string, depth int) error {
	if depth >= maxOpenLevels {
		// Too deep to hold open: lift it to the top, where a later pass finds it.
		err := parent.Rename(name, r.top, rand.Text(), tree.Overwrite)
		r.movedUp = r.movedUp || err == nil
		return err
	}
	dir, err := parent.OpenDir(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	if depth == 0 {
		r.top = dir
	}
	if err := drain(dir, nil, func(name string) error { return r.remove(dir, name, depth+1) }); err != nil {
		return err
	}
	return parent.RemoveDir(name)
}
