package tree

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// smallSort is how much memory a listing may use for one directory without taking a turn. That is enough for
	// about 90,000 ordinary names.
	smallSort = 4 << 20
	// turnTimeout is how long listings wait while no turn ends, as when those that have one hang.
	turnTimeout = 30 * time.Second
)

// largeSorts lets two listings at a time sort a large directory. If all shared the memory at once, each would have to
// read its directory many times, and all would end later.
var largeSorts = &turnQueue{taken: make(chan struct{}, 2)}

type turnQueue struct {
	taken chan struct{}
	ended atomic.Int64
}

// take waits for a turn. If the turns make no progress, it returns without one.
func (t *turnQueue) take(ctx context.Context) (end func(), err error) {
	for {
		before := t.ended.Load()
		select {
		case t.taken <- struct{}{}:
			return func() {
				t.ended.Add(1)
				<-t.taken
			}, nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(turnTimeout):
		}
		if t.ended.Load() == before {
			return func() {}, nil
		}
	}
}

var errNeedsTurn = errors.New("the directory is large")

// visitSorted calls visit for the names in dir, in order.
func (b *nameBatch) visitSorted(ctx context.Context, dir Dir, visit func(name string) error) error {
	err := b.visitInPasses(ctx, dir, visit)
	if !errors.Is(err, errNeedsTurn) {
		return err
	}
	b.clear()
	b.loan.Close()
	end, err := largeSorts.take(ctx)
	if err != nil {
		return err
	}
	defer end()
	b.walker.hasTurn = true
	defer func() { b.walker.hasTurn = false }()
	return b.visitInPasses(ctx, dir, visit)
}

// visitInPasses reads dir as often as it takes. Each pass visits the lowest names that are still to come.
func (b *nameBatch) visitInPasses(ctx context.Context, dir Dir, visit func(name string) error) error {
	for from := ""; ; {
		next, err := b.collect(ctx, dir, from)
		if err == nil {
			err = b.flush(ctx, visit)
		}
		if err != nil || next == "" {
			return err
		}
		from = next
	}
}

// collect collects as many of the lowest names, starting at from, as there is memory for. It returns the name at
// which the next pass must start, or "" if it has collected all.
func (b *nameBatch) collect(ctx context.Context, dir Dir, from string) (next string, err error) {
	var count int64
	for name, err := range visibleNames(dir) {
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			return "", err
		}
		count++
		if count > b.walker.sortUpTo {
			return "", LimitError("max_entries", "a directory has more than the limit of %d entries", b.walker.sortUpTo)
		}
		if name < from || next != "" && name >= next {
			continue
		}
		hasRoom := b.add(name)
		if !b.walker.hasTurn && (!hasRoom || b.size > smallSort) {
			return "", errNeedsTurn
		}
		if !hasRoom {
			next = b.dropHighest()
		}
	}
	return next, nil
}

// dropHighest forgets the highest quarter of the names, and returns the lowest of those.
func (b *nameBatch) dropHighest() string {
	slices.Sort(b.names)
	keep := len(b.names) / 4 * 3
	lowest := b.names[keep]
	for _, name := range b.names[keep:] {
		b.size -= len(name) + nameCost
	}
	b.names = slices.Delete(b.names, keep, len(b.names))
	return lowest
}
