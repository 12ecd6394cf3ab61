// Package watch reports the changes below a guest's directory, through inotify.
//
// A watch has one inotify instance, and one inotify watch for each directory in its scope. It holds no directory
// open. An event is older than what the watch finds when it looks at the tree, so an event about a directory only
// makes the watch compare that name with what it has recorded. A slow reader leaves the events in the kernel's queue,
// which is bounded and says when it overflows.
//
// Start reading at [Watch.Send]. The file events.go handles the kernel's events, scan.go finds directories, and
// dirs.go keeps their records.
package watch

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/tree"
)

const (
	// checkEvery is how often an idle watch checks its path. No event tells of a parent that was renamed, nor of the
	// removal of a directory that a process still has open.
	checkEvery = time.Second
	// minScanPause is the shortest pause before the tree is scanned again.
	minScanPause = 50 * time.Millisecond
)

// errMissed says that changes have gone unreported, so that the watch must start over.
var errMissed = errors.New("the watch has missed changes")

// Config says what to watch.
type Config struct {
	Volume  tree.Volume
	Request copywork.Request
	// Add does for a directory of the volume what guestfs.Dir.Watch does. It returns [Unchanging] for a directory that
	// does not exist on disk.
	Add func(dir tree.Dir, inotify int, events uint32) (int, error)
	// Quota counts the watched directories under Incarnation, and allows MaxWatches of them.
	Quota       *Quota
	Incarnation string
	MaxWatches  int
}

// Watch is one call's watch of a directory.
type Watch struct {
	Config
	job    tree.Job
	events *json.Encoder

	inotify *inotify
	top     *directory
	// byWatch has the directories of each watch descriptor. A directory can be mounted at several paths.
	byWatch map[int][]*directory
	memory  memoryAccount
	// lastScan is how long the latest scan of a watched tree took.
	lastScan time.Duration
}

// Open checks that the request's path is a directory.
func Open(config Config) (*Watch, error) {
	v := config.Volume
	dir, err := v.OpenDir(config.Request.Path)
	if err != nil {
		return nil, v.Wrap("watch", config.Request.Path, err)
	}
	v.Release(dir)
	return &Watch{Config: config, byWatch: map[int][]*directory{}, memory: newMemoryAccount()}, nil
}

// IsBrief reports false, since a watch has no end.
func (w *Watch) IsBrief() bool { return false }

// Close releases all that the watch holds.
func (w *Watch) Close() {
	if w.inotify != nil {
		w.inotify.close()
		w.inotify = nil
	}
	if w.top != nil {
		w.forget(w.top)
		w.top = nil
	}
	w.memory.loan.Close()
}

// Send writes one [copywork.Event] per line, until ctx ends or the watch fails.
func (w *Watch) Send(ctx context.Context, job tree.Job, out live.Output) error {
	w.job = job
	w.events = json.NewEncoder(out)
	err := w.run(ctx, out)
	return w.Volume.Wrap("watch", w.Request.Path, w.Volume.Explain(w.Volume.Show(w.Request.Path), err))
}

func (w *Watch) run(ctx context.Context, out live.Output) error {
	if err := w.start(ctx); err != nil {
		return err
	}
	out.Begin(live.Head{Shape: copywork.Shape{Format: copywork.FormatLines}})
	err := w.events.Encode(copywork.Event{Type: copywork.EventReady})
	for {
		// The events before a failure are sent too.
		if flushErr := out.Flush(); flushErr != nil {
			return flushErr
		}
		switch {
		case err == nil:
			err = w.nextBatch(ctx)
		case errors.Is(err, errMissed):
			err = w.restart(ctx)
		default:
			return err
		}
	}
}

// start watches the whole tree.
func (w *Watch) start(ctx context.Context) (err error) {
	if w.inotify, err = newInotify(); err != nil {
		return err
	}
	dir, err := w.Volume.OpenDir(w.Request.Path)
	if err != nil {
		return err
	}
	defer w.Volume.Release(dir)
	if w.top, err = w.record(nil, "", dir); err != nil {
		return err
	}
	return w.rescan(ctx, w.top, dir)
}

// restart replaces all the inotify watches, and only then reports the overflow. So each change is either in a listing
// that the caller makes after that report, or in a later event.
func (w *Watch) restart(ctx context.Context) error {
	w.Close()
	if err := w.throttle(ctx); err != nil {
		return err
	}
	if err := w.start(ctx); err != nil {
		return err
	}
	return w.events.Encode(copywork.Event{Type: copywork.EventOverflow})
}

// throttle keeps a guest that forces one scan after another from taking more than half of a core.
func (w *Watch) throttle(ctx context.Context) error {
	return backoff.Sleep(ctx, max(w.lastScan, minScanPause))
}
