package change

import (
	"iter"
	"sync"
	"sync/atomic"
)

// workerPool lends goroutines to a walk that mostly waits for the disk. A nil pool has none.
type workerPool chan struct{}

// each calls visit for each name, on a free goroutine or else on the caller's. It stops at the first failure, and
// returns only when all its calls have returned.
func (p workerPool) each(names iter.Seq2[string, error], visit func(name string) error) (visited bool, err error) {
	var running sync.WaitGroup
	var failure atomic.Pointer[error]
	note := func(err error) {
		if err != nil {
			failure.CompareAndSwap(nil, &err)
		}
	}
	for name, err := range names {
		note(err)
		if failure.Load() != nil {
			break
		}
		visited = true
		select {
		case p <- struct{}{}:
			running.Go(func() {
				note(visit(name))
				<-p
			})
		default:
			note(visit(name))
		}
	}
	running.Wait()
	if failed := failure.Load(); failed != nil {
		return visited, *failed
	}
	return visited, nil
}
