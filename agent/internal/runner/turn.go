package runner

import (
	"context"
	"errors"
	"slices"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// Turn is what a run tells the scheduler that started it, so that other work can wait before it has opened anything.
type Turn interface {
	// Locate gives the deepest directory that exists on the way to each of a change's paths. It returns false if
	// the change then turns out to overlap work for which it must wait.
	Locate(directories []copywork.Path) bool
	// Publish says that a staged upload is about to enter the fence at target.
	Publish(target copywork.Path)
	// Yield calls wait without the run's slot, and returns its error once the run has a slot again or ctx has
	// ended. It returns false, without calling wait, if too many runs are waiting with open files already.
	Yield(ctx context.Context, wait func() error) (yielded bool, err error)
}

// These errors end a run that has changed nothing, and have the scheduler start it again.
var (
	errNotItsTurn = errors.New("other work has the path")
	errRestage    = errors.New("the upload has to be staged inside the fence")
)

// Targets returns the paths that a request reads or changes, each with all that is below it. A copy or move lands
// inside its destination if that is a directory, and otherwise takes the destination's own name.
func Targets(req copywork.Request, isDirectory func(copywork.Path) bool) []copywork.Path {
	switch {
	case req.Kind == copywork.KindMove && isDirectory(req.To):
		return []copywork.Path{req.Path, req.To.Join(req.Path.Base())}
	case req.Kind == copywork.KindMove:
		return []copywork.Path{req.Path, req.To}
	case req.Kind != copywork.KindIn:
	case isDirectory(req.Path), req.Placement.Directory && req.Shape.Format == copywork.FormatFile:
		return []copywork.Path{req.Path.Join(req.Placement.Name)}
	}
	return []copywork.Path{req.Path}
}

// Leading returns a test for [Targets] that accepts the given directories and those above them.
func Leading(directories []copywork.Path) func(copywork.Path) bool {
	return func(path copywork.Path) bool { return slices.ContainsFunc(directories, path.Contains) }
}

// Depth returns how many levels below its path a request reads, if it is one that does not cover the whole tree.
func Depth(req copywork.Request) (depth int, shallow bool) {
	switch {
	case req.Kind == copywork.KindStat:
		return 0, true
	case req.Kind == copywork.KindList && !req.Recursive:
		return 1, true
	}
	return 0, false
}

// locate returns the targets of a change, if no earlier change overlaps them.
func (r *run) locate() ([]copywork.Path, error) {
	var directories []copywork.Path
	for _, path := range reach(r.Work.Request) {
		deepest, err := deepestDirectory(r.volume.Root, path.Dir())
		if err != nil {
			return nil, copywork.AsError(err).Within("cannot look at " + r.volume.Prefix + path.String())
		}
		directories = append(directories, deepest)
	}
	if !r.Turn.Locate(directories) {
		return nil, errNotItsTurn
	}
	return Targets(r.Work.Request, Leading(directories)), nil
}

// deepestDirectory returns as much of path as leads through directories.
func deepestDirectory(root tree.Dir, path copywork.Path) (copywork.Path, error) {
	names := path.Names()
	dir, depth, err := descend(root, names)
	if depth > 0 {
		_ = dir.Close()
	}
	for range names[depth:] {
		path = path.Dir()
	}
	return path, err
}

// descend opens as many of names as are directories. If depth is 0, dir is root itself. Otherwise the caller must
// close it, even after an error. Only a transient error is returned: the work itself will meet and explain any other.
func descend(root tree.Dir, names []copywork.Name) (dir tree.Dir, depth int, _ error) {
	dir = root
	for _, name := range names {
		next, err := dir.OpenDir(name.String())
		if transient.Is(err) {
			return dir, depth, err
		}
		if err != nil {
			break
		}
		if depth > 0 {
			_ = dir.Close()
		}
		dir = next
		depth++
	}
	return dir, depth, nil //nolint:nilerr // the path ends where a directory cannot be opened
}

// covers reports whether path is one of fenced, or lies below one.
func covers(fenced []copywork.Path, path copywork.Path) bool {
	return slices.ContainsFunc(fenced, func(p copywork.Path) bool { return p.Contains(path) })
}

// beginWrite enters the fence as the one writer of paths.
func (r *run) beginWrite(ctx context.Context, paths ...copywork.Path) (end func(), err error) {
	return r.enterFence(ctx, func(ctx context.Context) (func(), error) {
		return r.fence.BeginWrite(ctx, r.sandbox.Incarnation, paths...)
	})
}

// beginRead enters the fence as a reader of the request's path.
func (r *run) beginRead(ctx context.Context) (end func(), err error) {
	req := r.Work.Request
	return r.enterFence(ctx, func(ctx context.Context) (func(), error) {
		if depth, shallow := Depth(req); shallow {
			return r.fence.BeginShallowRead(ctx, r.sandbox.Incarnation, req.Path, depth)
		}
		return r.fence.BeginRead(ctx, r.sandbox.Incarnation, req.Path)
	})
}

// enterFence calls begin, and gives up the run's slot if that has to wait.
func (r *run) enterFence(ctx context.Context, begin func(context.Context) (func(), error)) (end func(), err error) {
	// With a context that has ended, the fence admits only a claim that need not wait.
	ended, cancel := context.WithCancel(ctx)
	cancel()
	if end, err = begin(ended); err == nil {
		return end, nil
	}
	yielded, err := r.Turn.Yield(ctx, func() (err error) {
		end, err = begin(ctx)
		return err
	})
	if !yielded {
		return nil, errNotItsTurn
	}
	return end, err
}
