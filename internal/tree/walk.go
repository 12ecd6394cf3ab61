package tree

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"slices"
	"strings"

	"example.com/sluice/copywork"
)

// Walker lists the directories of one walk in bounded memory.
type Walker struct {
	// free is what is left of the walk's own memory, which all its levels share. They borrow the rest from shared.
	free   int
	shared *Budget
	// sortUpTo, if set, has each directory visited in order of name, and fails for one with more names than this.
	// A directory that does not fit in memory is then read several times. Otherwise it comes in sorted runs.
	sortUpTo int64
	// hasTurn says that the walk is inside a large directory, for which it has waited its turn; see largeSorts.
	hasTurn bool
}

const (
	// walkMemory is each walk's own memory, and the step in which it borrows more.
	walkMemory = MemoryStep
	// minBatch is how many names a level may hold even if no memory is left.
	minBatch = 256
	nameCost = 24 // a string's header and padding
)

// NewWalker returns a walker that reads each directory once. It visits the names in order as far as memory allows.
func NewWalker() Walker { return Walker{free: walkMemory, shared: MemoryBudget} }

// NewSortedWalker returns a walker that always visits a directory's names in order. It fails for a directory that has
// more than maxNames names.
func NewSortedWalker(maxNames int64) Walker {
	w := NewWalker()
	w.sortUpTo = maxNames
	return w
}

// Each calls visit for the names in dir, except staging names.
func (w *Walker) Each(ctx context.Context, dir Dir, visit func(name string) error) error {
	batch := &nameBatch{walker: w, loan: Loan{from: w.shared}}
	defer batch.loan.Close()
	defer batch.clear()
	if w.sortUpTo > 0 {
		return batch.visitSorted(ctx, dir, visit)
	}
	for name, err := range visibleNames(dir) {
		if err != nil {
			return err
		}
		if batch.add(name) {
			continue
		}
		if err := batch.flush(ctx, visit); err != nil {
			return err
		}
	}
	return batch.flush(ctx, visit)
}

func visibleNames(dir Dir) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for name, err := range dir.Names() {
			if !strings.HasPrefix(name, copywork.StagingPrefix) && !yield(name, err) {
				return
			}
		}
	}
}

// nameBatch holds the names of one directory that are visited next.
type nameBatch struct {
	walker *Walker
	names  []string
	// size is the memory that names take. It is paid for by own, from the walker, and by loan.
	size, own int
	loan      Loan
}

// add takes name, and reports whether there is room for another.
func (b *nameBatch) add(name string) bool {
	b.names = append(b.names, name)
	b.size += len(name) + nameCost
	short := b.size - b.own - b.loan.amount
	switch {
	case short <= 0:
		return true
	case short <= b.walker.free:
		b.walker.free -= short
		b.own += short
		return true
	}
	return len(b.names) < minBatch || b.loan.Grow(walkMemory)
}

// flush visits the names in order, and forgets them.
func (b *nameBatch) flush(ctx context.Context, visit func(name string) error) error {
	defer b.clear()
	slices.Sort(b.names)
	for _, name := range b.names {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if err := visit(name); err != nil {
			return err
		}
	}
	return nil
}

func (b *nameBatch) clear() {
	b.walker.free += b.own
	b.loan.Shrink(b.loan.amount)
	b.names = nil
	b.size = 0
	b.own = 0
}

// RemovedWhileOpen reports whether an error from [Walker.Each] says that the directory itself has been removed.
func RemovedWhileOpen(err error) bool {
	_, explained := errors.AsType[*copywork.Error](err) // an error about one of its entries
	return !explained && errors.Is(err, fs.ErrNotExist)
}
