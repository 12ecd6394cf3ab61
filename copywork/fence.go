package copywork

import (
	"context"
	"math"
	"slices"
	"sync"
)

// Fence lets one writer, or any number of readers, at a guest path and all
// below it. Claims that overlap are served in order of arrival, so neither
// readers nor writers starve. The zero Fence is ready to use.
type Fence struct {
	mu     sync.Mutex
	claims map[string][]*claim // by sandbox, oldest first
}

const wholeTree = math.MaxInt

type claim struct {
	paths []Path
	write bool
	// depth is how many levels below its paths the claim covers.
	depth int
	ended chan struct{}
}

func (c *claim) excludes(other *claim) bool {
	if !c.write && !other.write {
		return false
	}
	return slices.ContainsFunc(c.paths, func(p Path) bool {
		return slices.ContainsFunc(other.paths, func(q Path) bool { return c.reaches(p, q) || other.reaches(q, p) })
	})
}

// reaches reports whether the claim on its path p covers q.
func (c *claim) reaches(p, q Path) bool {
	return p.Contains(q) && (c.depth == wholeTree || len(q.Names())-len(p.Names()) <= c.depth)
}

// BeginRead waits until no earlier writer overlaps path. Call end exactly once.
func (f *Fence) BeginRead(ctx context.Context, sandbox string, path Path) (end func(), err error) {
	return f.BeginShallowRead(ctx, sandbox, path, wholeTree)
}

// BeginShallowRead is BeginRead for a reader that looks only depth levels below path: 0 for a stat, and 1 for a
// listing. It and the writers further down do not wait for each other.
func (f *Fence) BeginShallowRead(ctx context.Context, sandbox string, path Path, depth int) (end func(), err error) {
	return f.begin(ctx, sandbox, &claim{paths: []Path{path}, depth: max(depth, 0)})
}

// BeginWrite waits until no earlier claim overlaps any of paths. It takes them
// all in one step, so two callers cannot deadlock. Call end exactly once.
func (f *Fence) BeginWrite(ctx context.Context, sandbox string, paths ...Path) (end func(), err error) {
	return f.begin(ctx, sandbox, &claim{paths: paths, write: true, depth: wholeTree})
}

func (f *Fence) begin(ctx context.Context, sandbox string, c *claim) (func(), error) {
	c.ended = make(chan struct{})
	end := func() { f.leave(sandbox, c) }
	for _, earlier := range f.join(sandbox, c) {
		if !c.excludes(earlier) {
			continue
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

// join adds c to the line and returns those ahead of it.
func (f *Fence) join(sandbox string, c *claim) []*claim {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.claims == nil {
		f.claims = map[string][]*claim{}
	}
	ahead := slices.Clone(f.claims[sandbox])
	f.claims[sandbox] = append(f.claims[sandbox], c)
	return ahead
}

func (f *Fence) leave(sandbox string, c *claim) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.claims[sandbox] = slices.DeleteFunc(f.claims[sandbox], func(o *claim) bool { return o == c })
	if len(f.claims[sandbox]) == 0 {
		delete(f.claims, sandbox)
	}
	close(c.ended)
}
