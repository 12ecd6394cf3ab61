package watch

import (
	"errors"
	"slices"
	"syscall"

	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/scope"
)

// directory is the record of a watched directory.
type directory struct {
	parent *directory
	name   string
	// path is relative to the top directory.
	path     string
	children map[string]*directory
	// watch also identifies the directory. An inode number could pass to another directory once this one is removed.
	watch int
	scope *scope.Scope
	// visitedBy is the latest scan that has found the directory.
	visitedBy *scan

	// announced says that the directory and its entries were reported as created.
	announced bool
	// stale says that the directory was not found at its path. The event that says why is still to come, and replaces
	// the record even if the directory is back by then.
	stale     bool
	forgotten bool
}

// record starts to watch dir, which is the entry name of parent, or the top directory. The record has no scope yet.
func (w *Watch) record(parent *directory, name string, dir tree.Dir) (*directory, error) {
	d := &directory{parent: parent, name: name}
	if parent != nil {
		d.path = tree.Join(parent.path, name)
	}
	if err := checkPath(w.Volume.Limits, d.path); err != nil {
		return nil, err
	}
	if err := w.Quota.take(w.Incarnation, w.MaxWatches); err != nil {
		return nil, err
	}
	err := w.memory.take(recordSize(d.path))
	if err != nil {
		w.Quota.release(w.Incarnation)
		return nil, err
	}
	if d.watch, err = w.addWatch(dir); err != nil {
		w.forget(d)
		return nil, err
	}
	w.byWatch[d.watch] = append(w.byWatch[d.watch], d)
	if parent != nil {
		if parent.children == nil {
			parent.children = map[string]*directory{}
		}
		parent.children[name] = d
	}
	return d, nil
}

// forget stops watching a directory and all below it.
func (w *Watch) forget(d *directory) {
	for _, child := range d.children {
		w.forget(child)
	}
	d.forgotten = true
	if d.parent != nil {
		delete(d.parent.children, d.name)
	}
	if d.scope != nil {
		d.scope.Close()
	}
	w.byWatch[d.watch] = slices.DeleteFunc(w.byWatch[d.watch], func(other *directory) bool { return other == d })
	w.removeIfUnused(d.watch)
	w.memory.release(recordSize(d.path))
	w.Quota.release(w.Incarnation)
}

func (w *Watch) addWatch(dir tree.Dir) (int, error) {
	watch, err := w.Add(dir, w.inotify.fd, wanted)
	if errors.Is(err, syscall.ENOSPC) {
		return Unchanging, kernelLimitError("watches", "max_user_watches")
	}
	return watch, err
}

func (w *Watch) removeIfUnused(watch int) {
	if len(w.byWatch[watch]) > 0 {
		return
	}
	delete(w.byWatch, watch)
	if w.inotify != nil && watch != Unchanging {
		w.inotify.remove(watch)
	}
}

// isRecordOf reports whether dir is the directory that d records, and d is up to date.
func (w *Watch) isRecordOf(d *directory, dir tree.Dir) (bool, error) {
	if d.stale {
		return false, nil
	}
	watch, err := w.addWatch(dir)
	if err != nil {
		return false, err
	}
	w.removeIfUnused(watch)
	return watch == d.watch, nil
}

// inside calls use with the open directory that d records, which it reaches from top. If that directory or one of its
// parents is no longer in its place, inside marks the first such record as stale, and does not call use.
func (w *Watch) inside(top tree.Dir, d *directory, use func(tree.Dir) error) error {
	if d.stale {
		return nil
	}
	if d.parent == nil {
		return use(top)
	}
	return w.inside(top, d.parent, func(parent tree.Dir) error {
		dir, err := parent.OpenDir(d.name)
		if err != nil {
			d.stale = true
			return transient.Only(err)
		}
		defer dir.Close()
		if same, err := w.isRecordOf(d, dir); !same {
			d.stale = true
			return err
		}
		return use(dir)
	})
}
