package copywork

import (
	"context"
	"math"
	"slices"
	"sync"
)

// Fence is a read-write lock on guest paths. It admits one writer, or any number of readers, to a path and
// everything below it. Requests that overlap are served in order of arrival, so neither readers nor writers
// starve. The zero Fence is ready to use.
type Fence struct {
	mu    sync.Mutex
	locks map[string][]*pathLock // by sandbox, oldest first
}

const wholeTree = math.MaxInt

type pathLock struct {
	paths []Path
	write bool
	// depth is how many levels below its paths the lock covers.
	depth int
	ended chan struct{}
	// work is the id of the work that has asked for the lock, if that is known.
	work string
}

// fenceTrace is the value that [WithFenceTrace] puts into a context.
type fenceTrace struct {
	work     string
	waitsFor func(other string)
}

type fenceTraceKey struct{}

// WithFenceTrace returns a context under which a [Fence] takes locks in the name of a work. Each time that such a lock
// has to wait, the fence calls waitsFor with the work that is ahead of it, or with "" if that lock has no name.
func WithFenceTrace(ctx context.Context, work string, waitsFor func(other string)) context.Context {
	return context.WithValue(ctx, fenceTraceKey{}, fenceTrace{work: work, waitsFor: waitsFor})
}

func (lock *pathLock) excludes(other *pathLock) bool {
	if !lock.write && !other.write {
		return false
	}
	return slices.ContainsFunc(lock.paths, func(p Path) bool {
		return slices.ContainsFunc(other.paths, func(q Path) bool {
			return lock.reaches(p, q) || other.reaches(q, p)
		})
	})
}

// reaches reports whether the lock on p, which is one of its paths, covers q.
func (lock *pathLock) reaches(p, q Path) bool {
	return p.Contains(q) && (lock.depth == wholeTree || len(q.Names())-len(p.Names()) <= lock.depth)
}

// BeginRead waits until no earlier writer overlaps path. Call end exactly once.
func (f *Fence) BeginRead(ctx context.Context, sandbox string, path Path) (end func(), err error) {
	return f.BeginShallowRead(ctx, sandbox, path, wholeTree)
}

// BeginShallowRead is BeginRead for a reader that looks only depth levels below path: 0 for a stat, and 1 for a
// listing. Such a reader and the writers further down do not wait for each other.
func (f *Fence) BeginShallowRead(ctx context.Context, sandbox string, path Path, depth int) (end func(), err error) {
	return f.begin(ctx, sandbox, &pathLock{paths: []Path{path}, depth: max(depth, 0)})
}

// BeginWrite waits until no earlier reader or writer overlaps any of paths. It takes them
// all in one step, so two callers cannot deadlock. Call end exactly once.
func (f *Fence) BeginWrite(ctx context.Context, sandbox string, paths ...Path) (end func(), err error) {
	return f.begin(ctx, sandbox, &pathLock{paths: paths, write: true, depth: wholeTree})
}

func (f *Fence) begin(ctx context.Context, sandbox string, lock *pathLock) (func(), error) {
	trace, _ := ctx.Value(fenceTraceKey{}).(fenceTrace)
	lock.work = trace.work
	lock.ended = make(chan struct{})
	end := func() { f.leave(sandbox, lock) }
	for _, earlier := range f.join(sandbox, lock) {
		if !lock.excludes(earlier) {
			continue
		}
		if trace.waitsFor != nil {
			trace.waitsFor(earlier.work)
		}
		select {
		case <-earlier.ended:
		case <-ctx.Done():
			end()
			return nil, context.Cause(ctx)
		}
	}
	return end, nil
}

// join adds lock to the sandbox's queue, and returns the locks that are ahead of it.
func (f *Fence) join(sandbox string, lock *pathLock) []*pathLock {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.locks == nil {
		f.locks = map[string][]*pathLock{}
	}
	ahead := slices.Clone(f.locks[sandbox])
	f.locks[sandbox] = append(f.locks[sandbox], lock)
	return ahead
}

func (f *Fence) leave(sandbox string, lock *pathLock) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.locks[sandbox] = slices.DeleteFunc(f.locks[sandbox], func(other *pathLock) bool { return other == lock })
	if len(f.locks[sandbox]) == 0 {
		delete(f.locks, sandbox)
	}
	close(lock.ended)
}
