package fsync

import (
	"sync"
	"sync/atomic"
)

// Background syncs a large file while it is still being written, so that the last sync has little left to do.
// Starting the writeback early is not enough. A disk with a large cache, such as a virtual machine's, takes the bytes
// at once, and begins to store them only when it is told to flush.
//
// The zero value is ready for use.
type Background struct {
	running sync.WaitGroup
	busy    atomic.Bool
	err     error
}

// Start begins to sync f, unless the previous sync is still under way. It returns any failure so far.
func (b *Background) Start(f File) error {
	if b.busy.Load() {
		return nil
	}
	if b.err != nil {
		return b.err
	}
	b.busy.Store(true)
	b.running.Go(func() {
		b.err = f.Sync()
		b.busy.Store(false)
	})
	return nil
}

// Wait must be called before the file is closed. Its error must not be ignored, because the kernel reports a failed
// write to only one sync, and the file's last sync would then succeed.
func (b *Background) Wait() error {
	b.running.Wait()
	return b.err
}
