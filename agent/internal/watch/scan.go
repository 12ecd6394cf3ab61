package watch

import (
	"context"
	"errors"
	"io/fs"
	"syscall"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/scope"
)

// scan is one walk that watches the directories that it finds. It watches each before it lists it, so every entry is
// either in the listing or in an event.
type scan struct {
	*Watch
	walker  tree.Walker
	entries int64
	// announce says that the tree is new, so that its entries are reported as created.
	announce bool
}

func (w *Watch) newScan(announce bool) *scan {
	return &scan{Watch: w, walker: tree.NewWalker(), announce: announce}
}

// rescan reads the filters of d and of all below it, and watches just the directories that they select.
func (w *Watch) rescan(ctx context.Context, d *directory, dir tree.Dir) error {
	began := time.Now()
	err := w.newScan(false).visitAll(ctx, d, dir)
	w.lastScan = time.Since(began)
	return err
}

// visitAll scans the entries of d, which is open as dir.
func (s *scan) visitAll(ctx context.Context, d *directory, dir tree.Dir) error {
	entered, err := s.readScope(d, dir)
	if err != nil {
		return err
	}
	if d.scope != nil {
		defer d.scope.Close()
	}
	d.scope = entered
	d.visitedBy = s
	err = s.walker.Each(ctx, dir, func(name string) error { return s.visit(ctx, d, dir, name) })
	if err != nil && !tree.RemovedWhileOpen(err) {
		return err
	}
	for _, child := range d.children {
		if child.visitedBy != s {
			child.stale = true
		}
	}
	return nil
}

func (s *scan) readScope(d *directory, dir tree.Dir) (*scope.Scope, error) {
	if d.parent != nil {
		return d.parent.scope.Enter(dir, d.name)
	}
	return scope.New(s.Volume, s.Request.Path, s.Request.Selection, s.skip)
}

func (s *scan) skip(skip copywork.Skip) { s.job.Receipt.AddSkips(1, skip) }

// skipDir notes in the receipt that a directory could not be opened.
func (s *scan) skipDir(parent *directory, name string, err error) {
	path := tree.Join(parent.path, name)
	why := s.Volume.Explain(path, err)
	s.skip(copywork.Skip{Path: path, Reason: why.Code, Detail: why.Message})
}

// visit scans the entry name of parent, which is open as parentDir.
func (s *scan) visit(ctx context.Context, parent *directory, parentDir tree.Dir, name string) error {
	s.entries++
	if limit := s.Volume.Limits.Entries; s.entries > limit {
		return tooManyEntriesError(limit)
	}
	// Trying to open the entry tells its type in one system call, where Lstat takes three.
	dir, openErr := parentDir.OpenDir(name)
	switch {
	case openErr == nil:
		defer dir.Close()
	case transient.Is(openErr), errors.Is(openErr, fs.ErrNotExist):
		return transient.Only(openErr)
	}
	isDir := !errors.Is(openErr, syscall.ENOTDIR) && !errors.Is(openErr, tree.ErrSymlink)
	show, descend, err := parent.scope.Match(name, isDir)
	if err == nil && show && s.announce {
		err = s.events.Encode(copywork.Event{Type: copywork.EventCreated, Path: tree.Join(parent.path, name)})
	}
	switch old := parent.children[name]; {
	case err != nil || !isDir:
		return err
	case !descend && old != nil:
		s.forget(old)
	case descend && openErr != nil:
		s.skipDir(parent, name, openErr)
	case descend:
		return s.descend(ctx, parent, name, dir)
	}
	return nil
}

func (s *scan) descend(ctx context.Context, parent *directory, name string, dir tree.Dir) error {
	if old := parent.children[name]; old != nil {
		if same, err := s.isRecordOf(old, dir); !same {
			return err // An event about the name is still to come.
		}
		return s.visitAll(ctx, old, dir)
	}
	d, err := s.record(parent, name, dir)
	if err != nil {
		return err
	}
	d.announced = s.announce
	return s.visitAll(ctx, d, dir)
}
