package runner

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"sync"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// A recursive removal of a folder sandbox takes the folder itself last. Until then the sandbox is still there, and
// a read sees only a smaller tree. So a read notes whether the directories that it lists are changing. If they are,
// it watches the tree until the sandbox has gone or the tree has stopped shrinking.
const (
	// recentChange is how young a directory's last change must be for a removal to be possibly under way in it,
	// although nothing changed during the read.
	recentChange = 30 * time.Millisecond
	// removalPause is the longest that a removal is expected to make no progress on a busy host.
	removalPause = 500 * time.Millisecond
	// removalTimeout bounds the watch on a tree that keeps shrinking.
	removalTimeout = time.Minute
	// maxSampleDepth bounds the descriptors that a sample holds.
	maxSampleDepth = 64
)

// changes is what a read has seen of changes to the directories that it listed.
type changes struct {
	mu sync.Mutex
	// during says that a directory changed while it was open.
	during bool
	newest time.Time
}

func (c *changes) note(modTime time.Time, changed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.during = c.during || changed
	if modTime.After(c.newest) && modTime.Before(time.Now()) {
		c.newest = modTime
	}
}

// quietTime returns how long the tree must stay the same to show that it is not being removed. It is 0 for a tree
// that has shown that already.
func (c *changes) quietTime() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.during {
		return removalPause
	}
	if age := time.Since(c.newest); age < recentChange {
		return recentChange - age
	}
	return 0
}

// watchedDir is a directory that tells changes whether it changed between its listing and its closing.
type watchedDir struct {
	tree.Dir
	changes *changes
	listed  bool
	modTime time.Time // when it was listed
}

func (d *watchedDir) OpenDir(name string) (tree.Dir, error) {
	dir, err := d.Dir.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return &watchedDir{Dir: dir, changes: d.changes}, nil
}

func (d *watchedDir) Names() iter.Seq2[string, error] {
	if !d.listed {
		info, _ := d.Stat() // after a failure the times differ, so the directory counts as changed
		d.listed = true
		d.modTime = info.ModTime
	}
	return d.Dir.Names()
}

func (d *watchedDir) Close() error {
	d.compare()
	return d.Dir.Close()
}

func (d *watchedDir) compare() {
	if d.listed {
		info, err := d.Stat()
		d.changes.note(info.ModTime, err != nil || info.Links == 0 || !info.ModTime.Equal(d.modTime))
	}
}

// readWhole calls read, which walks the request's path, and fails if the sandbox was being removed meanwhile.
func (r *run) readWhole(ctx context.Context, read func() error) error {
	req := r.Work.Request
	// A container's engine says that it is going before it removes any file, and so does the kubelet for a volume.
	if _, shallow := r.handler.depthOf(req); shallow || r.sandbox.IsContainer() {
		return read()
	}
	// An index of some paths in a sync's destination need not be whole: what it misses is sent again, and that write
	// fails if the sandbox has gone. A watched sync would otherwise wait out the changes of its own last round.
	if len(req.Sync.Only) > 0 && !req.Selection.Directory {
		return read()
	}
	root := r.volume.Root
	watched := &watchedDir{Dir: root, changes: new(changes)}
	r.volume.Root = watched
	readErr := read()
	r.volume.Root = root
	watched.compare()
	if transient.Is(readErr) {
		return readErr
	}
	// A best-effort read gives an empty result for a missing path, which the removal may have taken.
	if req.Selection.BestEffort && r.result.Receipt.Files == 0 {
		if err := noteParent(root, req.Path, watched.changes); err != nil {
			return r.cannotWatch(err)
		}
	}
	if quiet := watched.changes.quietTime(); quiet > 0 {
		if err := r.awaitRemoval(ctx, quiet); err != nil {
			return err
		}
	}
	return readErr
}

// noteParent notes the last change to the directory from which path, or a directory above it, is missing.
func noteParent(root tree.Dir, path copywork.Path, seen *changes) error {
	dir, depth, err := descend(root, path.Names())
	if depth > 0 {
		defer dir.Close()
	}
	if err != nil || depth == len(path.Names()) {
		return err
	}
	info, err := dir.Stat()
	seen.note(info.ModTime, false)
	return err
}

// awaitRemoval returns nil once the tree has stayed the same for the time quiet, or has changed in a way that a
// removal does not explain. It fails if the sandbox goes first.
func (r *run) awaitRemoval(ctx context.Context, quiet time.Duration) error {
	last, err := r.sample(ctx)
	if err != nil {
		return err
	}
	began := time.Now()
	shrank := began
	otherChanges := 0
	delays := backoff.Backoff{Min: time.Millisecond, Max: removalPause / 10}
	for time.Since(began) < removalTimeout {
		if err := r.pause(ctx, delays.Next()); err != nil {
			return err
		}
		still := time.Since(shrank)
		now, err := r.sample(ctx)
		switch {
		case err != nil:
			return err
		case last.whole && !now.whole: // the path was made again
			return nil
		case now.whole != last.whole, now.entries < last.entries:
			shrank = time.Now()
			quiet = removalPause
			otherChanges = 0
		case now.entries > last.entries, still >= quiet:
			return nil
		case now.newest.After(last.newest):
			// A removal that falls within a sample looks like this once, but not twice in a row.
			otherChanges++
			if otherChanges == 2 {
				return nil
			}
		}
		last = now
	}
	return copywork.Errorf(copywork.SourceChanged, "files were still being removed from %s%s %s after it was read",
		r.volume.Prefix, r.Work.Request.Path, removalTimeout).WithRemedy("Try again once the removal has ended.")
}

// treeSample measures a tree at one moment.
type treeSample struct {
	// whole says that the request's path has gone, so that the whole sandbox was measured.
	whole   bool
	entries int
	// newest is the latest change to a directory.
	newest time.Time
}

// sample measures the tree at the request's path. It fails if the sandbox has gone.
func (r *run) sample(ctx context.Context) (treeSample, error) {
	names := r.Work.Request.Path.Names()
	dir, depth, err := descend(r.volume.Root, names)
	if depth > 0 {
		defer dir.Close()
	}
	s := treeSample{whole: depth < len(names)}
	switch {
	case err != nil:
	case s.whole:
		err = s.add(ctx, allMounts(r.sandbox), 0) // Path limits would hide the rest of the removal.
	default:
		err = s.add(ctx, dir, 0)
	}
	if err != nil {
		return s, r.cannotWatch(err)
	}
	return s, r.stillThere()
}

// add counts all that it can see below dir.
func (s *treeSample) add(ctx context.Context, dir tree.Dir, depth int) error {
	if info, err := dir.Stat(); err == nil && info.ModTime.After(s.newest) && info.ModTime.Before(time.Now()) {
		s.newest = info.ModTime
	}
	for name, err := range dir.Names() {
		if errors.Is(err, fs.ErrNotExist) {
			break
		}
		if err == nil && !isStaging(name) {
			err = s.addEntry(ctx, dir, name, depth)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *treeSample) addEntry(ctx context.Context, parent tree.Dir, name string, depth int) error {
	s.entries++
	if ctx.Err() != nil || depth == maxSampleDepth {
		return context.Cause(ctx)
	}
	dir, err := parent.OpenDir(name)
	if transient.Is(err) {
		return err
	}
	if err != nil {
		return nil // The entry is not a directory that can be entered.
	}
	defer dir.Close()
	return s.add(ctx, dir, depth+1)
}

func (r *run) cannotWatch(err error) error {
	return copywork.AsError(err).Within("cannot read " + r.volume.Prefix + r.Work.Request.Path.String())
}
