package change

import (
	"iter"
	"sync"
	"sync/atomic"
)

// workerPool lends goroutines to a walk that mostly waits for the disk. The nil crew has none.
type workerPool chan struct{}

// each calls visit for names, on the caller's goroutine while no other is free. It stops
// at a failure, and returns only when all its calls have.
func (c workerPool) each(names iter.Seq2[string, error], visit func(name string) error) (visited bool, err error) {
	var running sync.WaitGroup
	var failure atomic.Pointer[error]
	note := func(err error) {
		if err != nil {
			failure.CompareAndSwap(nil, &err)
		}
	}
	for name, err := range names {
		if note(err); failure.Load() != nil {
			break
		}
		visited = true
		select {
		case c <- struct{}{}:
			running.Go(func() {
				note(visit(name))
				<-c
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
