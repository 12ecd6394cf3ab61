package search

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"syscall"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/scope"
)

// batchItems is large enough that handing a batch over costs little.
const batchItems = 32

// walk finds the files of a search.
type walk struct {
	*Search
	toScan, toReport chan<- *batch
	walker           tree.Walker
	stack            *stack
	workers          int
	entries          int64
	// pending is the batch that is being filled, or nil.
	pending *batch
}

func newWalk(s *Search, workers int, toScan, toReport chan<- *batch) *walk {
	return &walk{
		Search:   s,
		toScan:   toScan,
		toReport: toReport,
		walker:   tree.NewSortedWalker(s.volume.Limits.Entries),
		stack:    newStack(),
		workers:  workers,
	}
}

func (w *walk) run(ctx context.Context) error {
	defer w.dispatch()
	if w.file != nil {
		w.add(nil, item{name: w.req.Path.Base().String()})
		return nil
	}
	// The walk never releases the top directory, which Search.Close closes.
	err := w.visitDir(ctx, share(w.dir, ""), w.scope)
	if unreadable, ok := errors.AsType[listError](err); ok {
		return w.volume.Explain(w.volume.Show(w.req.Path), unreadable.error)
	}
	return err
}

// listError says that the names in a directory could not be read.
type listError struct{ error }

func (w *walk) visitDir(ctx context.Context, dir *sharedDir, in *scope.Scope) error {
	for _, skip := range w.skips {
		w.add(dir, item{notice: result{skip: &skip}})
	}
	w.skips = nil
	var visitErr error
	err := w.walker.Each(ctx, dir, func(name string) error {
		visitErr = w.visit(ctx, dir, in, name)
		return visitErr
	})
	switch {
	case err == nil || visitErr != nil || ctx.Err() != nil:
		return err
	case errors.Is(err, copywork.LimitExceeded):
		return limitEntries
	}
	return listError{err}
}

func (w *walk) visit(ctx context.Context, dir *sharedDir, in *scope.Scope, name string) error {
	w.entries++
	if w.entries > w.volume.Limits.Entries {
		return limitEntries
	}
	var info tree.Info // Its zero mode is that of a regular file.
	var statErr error
	if !dir.isRegular(name) {
		// Lstat also reports a mount that is closed to the caller, which Open may not.
		info, statErr = dir.Lstat(name)
	}
	if transient.Is(statErr) {
		return w.skipUnreadable(dir, name, statErr)
	}
	if statErr == nil && !info.Mode.IsDir() && !info.Mode.IsRegular() {
		return nil
	}
	show, descend, err := in.Match(name, statErr != nil || info.Mode.IsDir())
	if err != nil || !show && !descend {
		return err
	}
	if statErr != nil {
		return w.skipUnreadable(dir, name, statErr)
	}
	switch hit := w.checkPath(dir, name); {
	case hit != "":
		w.add(dir, item{notice: result{limit: hit}})
	case descend:
		return w.descend(ctx, dir, in, name)
	case info.Mode.IsRegular():
		w.add(dir, item{name: name})
	}
	return nil
}

// checkPath returns the limit that the path of an entry exceeds, if any.
func (w *walk) checkPath(dir *sharedDir, name string) limit {
	rel := tree.Join(dir.rel, name)
	switch {
	case strings.Count(rel, "/") >= w.volume.Limits.Depth:
		return limitDepth
	case len(rel) > w.volume.Limits.PathBytes:
		return limitPathBytes
	}
	return ""
}

func (w *walk) descend(ctx context.Context, parent *sharedDir, in *scope.Scope, name string) error {
	w.dispatch()
	pop, err := w.stack.push(parent)
	defer pop()
	if err != nil {
		return err
	}
	opened, err := parent.OpenDir(name)
	if err != nil {
		return w.skipUnreadable(parent, name, err)
	}
	dir := share(opened, tree.Join(parent.rel, name))
	defer dir.release()
	below, err := in.Enter(opened, name)
	if err != nil {
		return err
	}
	defer below.Close()
	err = w.visitDir(ctx, dir, below)
	w.dispatch()
	if unreadable, ok := errors.AsType[listError](err); ok {
		return w.skipUnreadable(parent, name, unreadable.error)
	}
	return err
}

// skipUnreadable records a skip for the entry name, unless it is gone. An error that says nothing about the entry
// ends the search.
func (w *walk) skipUnreadable(dir *sharedDir, name string, err error) error {
	rel := tree.Join(dir.rel, name)
	if transient.Is(err) {
		return w.volume.Explain(rel, err)
	}
	if !isGone(err) {
		w.add(dir, item{notice: skipOf(w.volume, rel, err)})
	}
	return nil
}

// isGone reports whether err says that an entry was removed, or replaced by one of another type, since it was seen.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, tree.ErrSymlink) || errors.Is(err, tree.ErrNotRegular) ||
		errors.Is(err, syscall.EISDIR) || errors.Is(err, syscall.ENOTDIR)
}

// add puts an item of dir into the pending batch. The walk dispatches that batch whenever it changes directory.
func (w *walk) add(dir *sharedDir, it item) {
	if w.pending == nil {
		w.pending = &batch{dir: dir, results: make(chan []result, 1), copied: make(chan struct{})}
		if dir != nil {
			dir.users.Add(1)
		}
	}
	w.pending.items = append(w.pending.items, it)
	// All workers get a part of a small directory too, since its few files may be large.
	if dir == nil || len(w.pending.items) >= min(batchItems, dir.count/w.workers) {
		w.dispatch()
	}
}

func (w *walk) dispatch() {
	if w.pending == nil {
		return
	}
	w.toReport <- w.pending
	w.toScan <- w.pending
	w.pending = nil
}
