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

// A batch is large enough that handing it over costs little, and small enough that workers share a directory.
const (
	batchItems = 32
	batchBytes = 1 << 20
)

// walk finds the files of a search.
type walk struct {
	*Search
	toScan, toReport chan<- *batch
	walker           tree.Walker
	entries          int64
	// pending is the batch that is being filled, or nil.
	pending *batch
}

func newWalk(s *Search, toScan, toReport chan<- *batch) *walk {
	return &walk{Search: s, toScan: toScan, toReport: toReport, walker: tree.NewSortedWalker(s.volume.Limits.Entries)}
}

func (w *walk) run(ctx context.Context) error {
	defer w.dispatch()
	if w.file != nil {
		w.add(nil, item{name: w.req.Path.Base().String()}, 0)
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
		w.add(dir, item{notice: result{skip: &skip}}, 0)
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
	// Lstat also reports a mount that is closed to the caller, which Open would not.
	info, statErr := dir.Lstat(name)
	if transient.Is(statErr) {
		return w.skipUnreadable(dir, name, statErr)
	}
	if statErr == nil && !info.Mode.IsDir() && (!info.Mode.IsRegular() || info.Size == 0) {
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
		w.add(dir, item{notice: result{limit: hit}}, 0)
	case descend:
		return w.descend(ctx, dir, in, name)
	case info.Mode.IsRegular():
		w.add(dir, item{name: name}, info.Size)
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
		w.add(dir, item{notice: skipOf(w.volume, rel, err)}, 0)
	}
	return nil
}

// isGone reports whether err says that an entry was removed, or replaced by one of another type, since it was seen.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, tree.ErrSymlink) || errors.Is(err, tree.ErrNotRegular) ||
		errors.Is(err, syscall.EISDIR) || errors.Is(err, syscall.ENOTDIR)
}

// add puts an item of dir into the pending batch. The walk dispatches that batch whenever it changes directory.
func (w *walk) add(dir *sharedDir, it item, size int64) {
	if w.pending == nil {
		w.pending = &batch{dir: dir, results: make(chan []result, 1), copied: make(chan struct{})}
		if dir != nil {
			dir.users.Add(1)
		}
	}
	w.pending.items = append(w.pending.items, it)
	w.pending.size += min(size, batchBytes)
	if len(w.pending.items) == batchItems || w.pending.size >= batchBytes {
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
