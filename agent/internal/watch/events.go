package watch

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// batch handles the events of one read from the kernel.
type batch struct {
	*Watch
	// topDir is the open top directory. It is nil if that is no longer at the watched path.
	topDir tree.Dir
	// reported has the last report about each entry.
	reported map[entry]copywork.EventType
	// rescanned has the directories whose ignore rules were read again.
	rescanned map[*directory]bool
}

// entry is a name in a watched directory.
type entry struct {
	parent *directory
	name   string
}

// nextBatch waits for events, and reports them.
func (w *Watch) nextBatch(ctx context.Context) error {
	events, err := w.inotify.read(ctx, checkEvery)
	if err != nil {
		return err
	}
	top, topErr := w.openTop()
	if topErr == nil {
		defer w.Volume.Release(top)
	}
	b := &batch{Watch: w, topDir: top, reported: map[entry]copywork.EventType{}, rescanned: map[*directory]bool{}}
	for _, e := range events {
		if err := b.dispatch(ctx, e); err != nil {
			return err
		}
	}
	return topErr
}

// openTop opens the watched path. It fails with errMissed if another directory has taken that path.
func (w *Watch) openTop() (tree.Dir, error) {
	dir, err := w.Volume.OpenDir(w.Request.Path)
	if err != nil {
		return nil, err
	}
	same, err := w.isRecordOf(w.top, dir)
	if same {
		return dir, nil
	}
	w.Volume.Release(dir)
	if err != nil {
		return nil, err
	}
	return nil, errMissed
}

func (b *batch) dispatch(ctx context.Context, e event) error {
	switch {
	case e.is(unix.IN_Q_OVERFLOW | unix.IN_UNMOUNT):
		return errMissed
	case e.is(unix.IN_DELETE_SELF) && e.watch == b.top.watch:
		return copywork.Errorf(copywork.NotFound, "%s was removed", b.Volume.Show(b.Request.Path)).
			WithRemedy("Watch its parent to see when it is made again.")
	case e.name == "" || strings.HasPrefix(e.name, copywork.StagingPrefix):
		return nil
	}
	for _, parent := range slices.Clone(b.byWatch[e.watch]) {
		if parent.forgotten {
			continue
		}
		if err := b.handle(ctx, entry{parent, e.name}, e); err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) handle(ctx context.Context, at entry, e event) error {
	isDir := e.is(unix.IN_ISDIR)
	if b.topDir == nil {
		// The top directory was removed or moved. In the second case, the event may be from its new place.
		if e.is(unix.IN_DELETE) {
			return b.report(at, copywork.EventRemoved, isDir)
		}
		return nil
	}
	if err := b.rereadRules(ctx, at); err != nil {
		return err
	}
	switch {
	case e.is(modifications):
		return b.modified(ctx, at, isDir)
	case at.parent.children[at.name] != nil:
		return b.compare(ctx, at, e)
	case e.is(unix.IN_DELETE):
		return b.report(at, copywork.EventRemoved, isDir)
	case e.is(unix.IN_MOVED_FROM):
		if err := b.report(at, copywork.EventRemoved, isDir); err != nil {
			return err
		}
		// After RENAME_EXCHANGE, the last event about a name can be that its old file has left.
		return b.discover(ctx, at)
	}
	if err := b.report(at, copywork.EventCreated, isDir); err != nil || !isDir {
		return err
	}
	return b.discover(ctx, at)
}

// rereadRules applies a .gitignore that has changed.
func (b *batch) rereadRules(ctx context.Context, at entry) error {
	if at.name != ".gitignore" || !b.Request.Selection.GitIgnore || b.rescanned[at.parent] {
		return nil
	}
	// A file that is being rewritten is empty or missing for a moment, in which a scan would enter all that it ignores.
	if len(b.rescanned) == 0 {
		if err := b.throttle(ctx); err != nil {
			return err
		}
	}
	b.rescanned[at.parent] = true
	return b.inside(b.topDir, at.parent, func(dir tree.Dir) error { return b.rescan(ctx, at.parent, dir) })
}

func (b *batch) modified(ctx context.Context, at entry, isDir bool) error {
	// The kernel calls a file that has no name yet "#" and its inode number. Sluice drafts its files in that way.
	if strings.HasPrefix(at.name, "#") {
		if there, err := b.lookUp(at); err != nil || !there.Exists {
			return err
		}
	}
	if err := b.report(at, copywork.EventModified, isDir); err != nil || !isDir {
		return err
	}
	// A new mode may let the agent into a directory that was closed to it.
	switch old := at.parent.children[at.name]; {
	case old == nil:
		return b.watchBelow(ctx, at)
	case old.stale:
		return b.compare(ctx, at, event{mask: unix.IN_ISDIR})
	}
	return nil
}

// compare handles an event about a name that has the record of a directory, which may or may not be out of date.
func (b *batch) compare(ctx context.Context, at entry, e event) error {
	old := at.parent.children[at.name]
	inPlace := false
	err := b.inside(b.topDir, old, func(tree.Dir) error {
		inPlace = true
		return nil
	})
	if err != nil || inPlace && (old.announced || !e.is(arrivals)) {
		return err
	}
	b.forget(old)
	if !inPlace {
		if err := b.report(at, copywork.EventRemoved, true); err != nil {
			return err
		}
	}
	return b.discover(ctx, at)
}

// discover reports what has the name now, if anything, as created, together with all below it.
func (b *batch) discover(ctx context.Context, at entry) error {
	there, err := b.lookUp(at)
	if err != nil || !there.Exists {
		return err
	}
	if err := b.report(at, copywork.EventCreated, there.Mode.IsDir()); err != nil || !there.Mode.IsDir() {
		return err
	}
	return b.watchBelow(ctx, at)
}

// watchBelow watches a directory that has no record, and reports all below it as created.
func (b *batch) watchBelow(ctx context.Context, at entry) error {
	if _, descend, err := at.parent.scope.Match(at.name, true); !descend {
		return err
	}
	return b.inside(b.topDir, at.parent, func(parent tree.Dir) error {
		s := b.newScan(true)
		dir, err := parent.OpenDir(at.name)
		if errors.Is(err, fs.ErrPermission) {
			s.skipDir(at.parent, at.name, err)
		}
		if err != nil {
			return transient.Only(err)
		}
		defer dir.Close()
		return s.descend(ctx, at.parent, at.name, dir)
	})
}

// lookUp describes an entry. It finds nothing in a directory that has left its place.
func (b *batch) lookUp(at entry) (there tree.Entry, err error) {
	err = b.inside(b.topDir, at.parent, func(parent tree.Dir) error {
		info, err := parent.Lstat(at.name)
		there = tree.Entry{Info: info, Exists: err == nil}
		return transient.Only(err)
	})
	return there, err
}

// report sends an event, unless the filters leave its entry out, or it repeats this batch's last report of that entry.
func (b *batch) report(at entry, what copywork.EventType, isDir bool) error {
	if b.reported[at] == what {
		return nil
	}
	if show, _, err := at.parent.scope.Match(at.name, isDir); !show {
		return err
	}
	b.reported[at] = what
	return b.events.Encode(copywork.Event{Type: what, Path: tree.Join(at.parent.path, at.name)})
}
