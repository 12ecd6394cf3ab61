package tree

import (
	"errors"
	"sync"
)

// syncer makes many files durable, a batch at a time, while the next batch is written.
// A filesystem commits concurrent fsyncs together, which is several times faster than
// one after another.
type syncer struct {
	skip  bool
	bulk  *bulk // nil if the filesystem has no use for it
	batch []syncable
	// roomy doubles the batches, since a bulk sync takes about as long for either size.
	roomy bool
	// descriptors pays for the open files of both batches. The first ownDescriptors of each are free.
	descriptors loan
	// borrowed is what the batch before this one holds of descriptors.
	borrowed int
	wg       sync.WaitGroup // the batch before this one
	mu       sync.Mutex
	err      error
}

type syncable interface {
	Sync() error
	Close() error
}

const (
	syncBatch   = 128 // two batches of descriptors are open at most
	syncWorkers = 16
	// ownDescriptors is the size of a batch when the process has no descriptors to spare.
	ownDescriptors = 2
)

func newSyncer(skip bool) *syncer {
	return &syncer{skip: skip, descriptors: loan{from: descriptorBudget}}
}

// add takes over f, to sync and close it. It returns any failure so far.
func (s *syncer) add(f syncable) error {
	if s.skip {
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
func (s *syncer) hasRoom() bool {
	limit := syncBatch
	if s.roomy {
		limit *= 2
	}
	limit = min(limit, s.descriptors.share()/2)
	return len(s.batch) < ownDescriptors || len(s.batch) < limit && s.descriptors.grow(1)
}

// flush waits for the last batch and starts this one.
func (s *syncer) flush() error {
	s.wg.Wait()
	s.descriptors.shrink(s.borrowed)
	s.borrowed = s.descriptors.amount
	err, batch := s.err, s.batch
	s.batch, s.roomy = nil, s.bulk.serves()
	s.wg.Go(func() {
		done, err := s.bulk.sync(len(batch))
		if !done {
			s.syncEach(batch)
		}
		for _, f := range batch {
			err = errors.Join(err, f.Close())
		}
		s.note(err)
	})
	return err
}

func (s *syncer) syncEach(batch []syncable) {
	for _, f := range batch {
		if w, ok := f.(Writer); ok {
			w.StartSync()
		}
	}
	var workers sync.WaitGroup
	for worker := range min(syncWorkers, len(batch)) {
		workers.Go(func() {
			for i := worker; i < len(batch); i += syncWorkers {
				s.note(batch[i].Sync())
			}
		})
	}
	workers.Wait()
}

func (s *syncer) note(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = err
	}
}

// wait returns once everything that was added is closed, and durable as soon as the
// staging root has been synced too.
func (s *syncer) wait() error {
	_ = s.flush() // s.err keeps it
	s.wg.Wait()
	s.descriptors.close()
	s.bulk.close()
	return s.err
}
