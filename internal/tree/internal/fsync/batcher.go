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
func (b *Batcher) UseBulk(parent tree.Dir, name string) { b.bulk = newBulkSyncer(parent, name) }

// Enabled reports whether the batcher syncs files, and does not only close them.
func (b *Batcher) Enabled() bool { return !b.disabled }

// Add takes over f, to sync and close it. It returns any failure so far.
func (b *Batcher) Add(f File) error {
	if b.disabled {
		return f.Close()
	}
	b.batch = append(b.batch, f)
	if b.hasRoom() {
		return nil
	}
	return b.flush()
}

// hasRoom reports whether the batch may take one more file. A batch takes at most half of what can be borrowed,
// so that the next can fill while it is synced.
func (b *Batcher) hasRoom() bool {
	limit := batchSize
	if b.doubled {
		limit *= 2
	}
	limit = min(limit, b.descriptors.Share()/2)
	return len(b.batch) < ownDescriptors || len(b.batch) < limit && b.descriptors.Grow(1)
}

// flush waits for the last batch and starts this one.
func (b *Batcher) flush() error {
	b.wg.Wait()
	b.descriptors.Shrink(b.borrowed)
	b.borrowed = b.descriptors.Amount()
	err, batch := b.err, b.batch
	b.batch = nil
	b.doubled = b.bulk.inUse()
	b.wg.Go(func() {
		done, err := b.bulk.sync(len(batch))
		if !done {
			b.syncEach(batch)
		}
		for _, f := range batch {
			err = errors.Join(err, f.Close())
		}
		b.recordError(err)
	})
	return err
}

func (b *Batcher) syncEach(batch []File) {
	for _, f := range batch {
		if w, ok := f.(tree.Writer); ok {
			w.StartSync()
		}
	}
	var workers sync.WaitGroup
	for worker := range min(syncWorkers, len(batch)) {
		workers.Go(func() {
			for i := worker; i < len(batch); i += syncWorkers {
				b.recordError(batch[i].Sync())
			}
		})
	}
	workers.Wait()
}

func (b *Batcher) recordError(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil {
		b.err = err
	}
}

// Wait returns once everything that was added is closed, and durable as soon as the
// staging root has been synced too.
func (b *Batcher) Wait() error {
	_ = b.flush() // b.err keeps it
	b.wg.Wait()
	b.descriptors.Close()
	b.bulk.close()
	return b.err
}
