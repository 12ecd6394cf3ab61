// Package fsync makes the many files of an unpacked tree durable, faster than one fsync after another. See [Batcher].
package fsync

import (
	"errors"
	"sync"

	"example.com/sluice/internal/tree"
)

// Batcher makes many files durable, a batch at a time, while the next batch is written.
// A filesystem commits concurrent fsyncs together, which is several times faster than
// one after another.
type Batcher struct {
	disabled bool
	bulk     *bulkSyncer // nil if the filesystem has no use for it
	batch    []File
	// doubled doubles the batches, since a bulk sync takes about as long for either size.
	doubled bool
	// descriptors pays for the open files of both batches. The first ownDescriptors of each are free.
	descriptors tree.Loan
	// borrowed is what the batch before this one holds of descriptors.
	borrowed int
	wg       sync.WaitGroup // the batch before this one
	mu       sync.Mutex
	err      error
}

// File is a file or directory that can be synced and closed.
type File interface {
	Sync() error
	Close() error
}

const (
	batchSize   = 128 // two batches of descriptors are open at most
	syncWorkers = 16
	// ownDescriptors is the size of a batch when the process has no descriptors to spare.
	ownDescriptors = 2
)

// NewBatcher returns an empty batcher. With skip, it only closes the files, and does not sync them.
func NewBatcher(skip bool) *Batcher {
	return &Batcher{disabled: skip, descriptors: tree.DescriptorBudget.NewLoan()}
}

// UseBulk lets the batcher sync the whole filesystem of the directory name in place of each file. It must be called
// before the first write, whose failure could otherwise be missed.
func (s *Batcher) UseBulk(parent tree.Dir, name string) { s.bulk = newBulkSyncer(parent, name) }

// Enabled reports whether the batcher syncs files, and does not only close them.
func (s *Batcher) Enabled() bool { return !s.disabled }

// Add takes over f, to sync and close it. It returns any failure so far.
func (s *Batcher) Add(f File) error {
	if s.disabled {
		return f.Close()
	}
	s.batch = append(s.batch, f)
	if s.hasRoom() {
		return nil
	}
	return s.flush()
}

// hasRoom reports whether the batch may take one more file. A batch takes at most half of what can be borrowed,
// so that the next can fill while it is synced.
func (s *Batcher) hasRoom() bool {
	limit := batchSize
	if s.doubled {
		limit *= 2
	}
	limit = min(limit, s.descriptors.Share()/2)
	return len(s.batch) < ownDescriptors || len(s.batch) < limit && s.descriptors.Grow(1)
}

// flush waits for the last batch and starts this one.
func (s *Batcher) flush() error {
	s.wg.Wait()
	s.descriptors.Shrink(s.borrowed)
	s.borrowed = s.descriptors.Amount()
	err, batch := s.err, s.batch
	s.batch = nil
	s.doubled = s.bulk.inUse()
	s.wg.Go(func() {
		done, err := s.bulk.sync(len(batch))
		if !done {
			s.syncEach(batch)
		}
		for _, f := range batch {
			err = errors.Join(err, f.Close())
		}
		s.recordError(err)
	})
	return err
}

func (s *Batcher) syncEach(batch []File) {
	for _, f := range batch {
		if w, ok := f.(tree.Writer); ok {
			w.StartSync()
		}
	}
	var workers sync.WaitGroup
	for worker := range min(syncWorkers, len(batch)) {
		workers.Go(func() {
			for i := worker; i < len(batch); i += syncWorkers {
				s.recordError(batch[i].Sync())
			}
		})
	}
	workers.Wait()
}

func (s *Batcher) recordError(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = err
	}
}

// Wait returns once everything that was added is closed, and durable as soon as the
// staging root has been synced too.
func (s *Batcher) Wait() error {
	_ = s.flush() // s.err keeps it
	s.wg.Wait()
	s.descriptors.Close()
	s.bulk.close()
	return s.err
}
