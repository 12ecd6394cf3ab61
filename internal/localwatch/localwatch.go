// Package localwatch reports the changes below a directory on the client's own disk, on every system that the client
// runs on.
//
// It never walks the tree. The scan of a sync tells it of each directory just before it lists that directory, so it
// watches exactly what the sync covers, and every change is either in that listing or in an event.
package localwatch

import (
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/fsnotify/fsnotify"

	"example.com/sluice/copywork"
)

// Watcher watches one tree. Its paths are slash-separated and relative to the top, which is "".
type Watcher struct {
	top    string
	notify *fsnotify.Watcher
	ended  chan struct{}

	mu sync.Mutex
	// known has the directories that are watched, and the entries that the sync leaves out.
	known map[string]role
}

type role int

const (
	watched role = iota + 1
	leftOut
)

// New returns a watcher of the directory top, which must be an absolute path without links. It calls changed, from a
// goroutine of its own, for each change. replaced says that the entry has come or gone, so that anything below it
// may differ too. If changes may have been missed, the path is the top. The caller must Close the watcher.
func New(top string, changed func(rel string, replaced bool)) (*Watcher, error) {
	notify, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, explain(top, err)
	}
	w := &Watcher{top: top, notify: notify, ended: make(chan struct{}), known: map[string]role{}}
	go w.relay(changed)
	return w, nil
}

func (w *Watcher) relay(changed func(rel string, replaced bool)) {
	defer close(w.ended)
	for {
		select {
		case event, open := <-w.notify.Events:
			if !open {
				return
			}
			if rel := w.relative(event.Name); w.matters(rel, event.Op) {
				changed(rel, replaces(event.Op))
			}
		case _, open := <-w.notify.Errors:
			if !open {
				return
			}
			changed("", true) // The usual error is that the system's queue of events has overflowed.
		}
	}
}

func (w *Watcher) relative(name string) string {
	rel, err := filepath.Rel(w.top, name)
	if err != nil || rel == "." {
		return ""
	}
	return filepath.ToSlash(rel)
}

func replaces(op fsnotify.Op) bool {
	return op.Has(fsnotify.Create | fsnotify.Remove | fsnotify.Rename)
}

// matters reports whether an event can change what the sync does.
func (w *Watcher) matters(rel string, op fsnotify.Op) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch w.known[rel] {
	case watched:
		return op != fsnotify.Write // Windows reports that for a directory, besides the event about its entry.
	case leftOut:
		return replaces(op) || path.Base(rel) == ".gitignore"
	}
	return true
}

// Entering starts to watch a directory, unless it is watched already.
func (w *Watcher) Entering(rel string) error {
	if w.setRole(rel, watched) == watched {
		return nil
	}
	err := w.notify.Add(w.absolute(rel))
	// If the directory has gone, an event about that is on its way.
	if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return explain(w.absolute(rel), err)
}

// LeftOut silences the writes to an entry that the sync leaves out, such as a log.
func (w *Watcher) LeftOut(rel string) {
	if w.setRole(rel, leftOut) == watched {
		w.unwatch(rel)
	}
}

func (w *Watcher) setRole(rel string, next role) (previous role) {
	w.mu.Lock()
	defer w.mu.Unlock()
	previous = w.known[rel]
	w.known[rel] = next
	return previous
}

// Forget drops all that is known at and below these paths, which must be scanned next. Without that, a directory that
// has been moved would go on reporting its changes under its old path.
func (w *Watcher) Forget(paths []string) {
	// The lock is not held meanwhile, because the library may wait for its events to be taken.
	for _, rel := range w.dropKnown(paths) {
		w.unwatch(rel)
	}
}

// dropKnown returns the watched directories among what it has dropped.
func (w *Watcher) dropKnown(paths []string) (dirs []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	tops := map[string]bool{}
	for _, rel := range paths {
		if w.known[rel] == watched {
			tops[rel] = true
		} else {
			delete(w.known, rel)
		}
	}
	if len(tops) == 0 {
		return nil
	}
	for rel, role := range w.known {
		if !isWithin(rel, tops) {
			continue
		}
		delete(w.known, rel)
		if role == watched {
			dirs = append(dirs, rel)
		}
	}
	return dirs
}

func isWithin(rel string, tops map[string]bool) bool {
	for ; rel != "." && rel != ""; rel = path.Dir(rel) {
		if tops[rel] {
			return true
		}
	}
	return tops[""]
}

// unwatch cannot fail in a way that matters: the system drops the watch of a directory that has gone.
func (w *Watcher) unwatch(rel string) { _ = w.notify.Remove(w.absolute(rel)) }

func (w *Watcher) absolute(rel string) string { return filepath.Join(w.top, filepath.FromSlash(rel)) }

// Close ends the watch. No call of changed follows it.
func (w *Watcher) Close() {
	_ = w.notify.Close()
	<-w.ended
}

func explain(dir string, err error) error {
	const watchLess = "Leave some directories out with --exclude or --gitignore, or "
	switch {
	case errors.Is(err, syscall.ENOSPC):
		return copywork.Errorf(copywork.LimitExceeded, "cannot watch %s: you have all the inotify watches that the kernel allows", dir).
			WithRemedy(watchLess + "raise fs.inotify.max_user_watches with sysctl.")
	case errors.Is(err, syscall.EMFILE):
		return copywork.Errorf(copywork.LimitExceeded, "cannot watch %s: %v", dir, err).
			WithRemedy(watchLess + "raise the limit on open files, or on Linux fs.inotify.max_user_instances.")
	}
	return copywork.AsError(err).Within("cannot watch " + dir)
}
