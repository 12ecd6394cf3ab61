package tree

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/sluice/internal/testkit"
)

// countdown is a directory that lists its names in reverse order.
type countdown struct {
	Dir
	left int
}

func (d *countdown) Names() iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for d.left > 0 {
			if d.left--; !yield(fmt.Sprintf("%04d", d.left), nil) {
				return
			}
		}
	}
}

func TestAWalkSortsWithinItsBudgetAndLosesNothingBeyondIt(t *testing.T) {
	const total = 1000
	for own, mostHeld := range map[int]int{1 << 20: total, 0: minBatch} {
		w, dir := Walker{free: own, shared: &Budget{}}, &countdown{left: total}
		var got []string
		testkit.Must(t, w.Each(t.Context(), dir, func(name string) error {
			if held := total - dir.left - len(got); held > mostHeld {
				return fmt.Errorf("a budget of %d holds %d names", own, held)
			}
			got = append(got, name)
			return nil
		}))
		if !slices.IsSorted(got[:mostHeld]) || len(slices.Compact(slices.Sorted(slices.Values(got)))) != total ||
			w.free != own {
			t.Errorf("a budget of %d became %d, and gave %q", own, w.free, got)
		}
	}
}

// shuffled is a directory that counts how often it is read.
type shuffled struct {
	Dir
	names  []string
	passes int
}

func (d *shuffled) Names() iter.Seq2[string, error] {
	d.passes++
	return func(yield func(string, error) bool) {
		for _, name := range d.names {
			if !yield(name, nil) {
				return
			}
		}
	}
}

func TestAListingIsSortedWholeWhateverMemoryItGets(t *testing.T) {
	const total = 20_000
	dir := &shuffled{}
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(total) {
		dir.names = append(dir.names, fmt.Sprintf("%0200d", i))
	}
	want := slices.Sorted(slices.Values(dir.names))
	for _, c := range []struct{ memory, fewestPasses, mostPasses int }{
		{64 << 20, 2, 2}, // the first pass stops on finding that the directory is large
		{3 * walkMemory, 5, 7},
		{0, total / minBatch, 2 * total / minBatch},
	} {
		shared := &Budget{total: c.memory}
		w := Walker{shared: shared, sortUpTo: total}
		var got []string
		dir.passes = 0
		testkit.Must(t, w.Each(t.Context(), dir, func(name string) error {
			got = append(got, name)
			return nil
		}))
		if !slices.Equal(got, want) || dir.passes < c.fewestPasses || dir.passes > c.mostPasses {
			t.Errorf("with %d bytes: %d names in %d passes, sorted: %t", c.memory, len(got), dir.passes, slices.IsSorted(got))
		}
		if shared.lent != 0 || shared.borrowers != 0 {
			t.Errorf("with %d bytes: %d are still lent to %d borrowers", c.memory, shared.lent, shared.borrowers)
		}
	}
}

func TestListingsWaitForATurnOnlyWhileTurnsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		line, began := &turnQueue{taken: make(chan struct{}, 1)}, time.Now()
		var waiting sync.WaitGroup
		for range 4 {
			waiting.Go(func() {
				end, err := line.take(t.Context())
				if err != nil {
					t.Error(err)
					return
				}
				time.Sleep(turnTimeout * 2 / 3)
				end()
			})
		}
		waiting.Wait()
		if took := time.Since(began); took != 4*turnTimeout*2/3 {
			t.Errorf("four turns, one after another, took %s", took)
		}

		_, err := line.take(t.Context()) // this turn never ends
		testkit.Must(t, err)
		began = time.Now()
		_, err = line.take(t.Context())
		if took := time.Since(began); err != nil || took != turnTimeout {
			t.Errorf("behind a turn that hangs, the wait took %s: %v", took, err)
		}
	})
}
