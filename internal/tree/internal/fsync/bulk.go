package fsync

import (
	"errors"
	"time"

	"example.com/sluice/internal/tree"
)

// bulkSyncer syncs a batch by syncing its whole filesystem, which takes far less
// processor time and far fewer disk flushes. That also waits for every other tenant's
// writes, so it is given only a moment, after which the batch is synced file by file.
type bulkSyncer struct {
	dir tree.BulkSyncer
	// pending has the outcome of a call that was not waited for.
	pending  chan error
	timeouts int
	used     bool // for the last batch
}

const (
	bulkTimeout     = 100 * time.Millisecond
	maxBulkTimeouts = 8
)

// newBulkSyncer must be called before the first write, because syncfs reports only failures since dir was opened.
func newBulkSyncer(parent tree.Dir, name string) *bulkSyncer {
	dir, err := parent.OpenDir(name)
	if err != nil {
		return nil
	}
	if whole, ok := dir.(tree.BulkSyncer); ok {
		return &bulkSyncer{dir: whole}
	}
	_ = dir.Close()
	return nil
}

func (b *bulkSyncer) inUse() bool { return b != nil && b.used }

// sync reports whether it has dealt with all that was written before it was called.
func (b *bulkSyncer) sync(files int) (done bool, err error) {
	if b == nil || b.timeouts >= maxBulkTimeouts || files == 0 || files < batchSize && !b.inUse() {
		return false, nil
	}
	if b.pending != nil {
		select {
		case err := <-b.pending:
			// A failure is reported only once, and may have been this batch's.
			b.pending = nil
			if err != nil {
				return b.outcome(err)
			}
		default:
			return false, nil
		}
	}
	ended := make(chan error, 1)
	go func() { ended <- b.dir.SyncAll() }()
	select {
	case err := <-ended:
		return b.outcome(err)
	case <-time.After(bulkTimeout):
		b.pending = ended
		b.used = false
		b.timeouts++
		return false, nil
	}
}

func (b *bulkSyncer) outcome(err error) (bool, error) {
	if errors.Is(err, errors.ErrUnsupported) {
		b.timeouts = maxBulkTimeouts
		return false, nil
	}
	b.used = true
	return true, err
}

func (b *bulkSyncer) close() {
	switch {
	case b == nil:
	case b.pending == nil:
		_ = b.dir.Close()
	default:
		go func() {
			<-b.pending //nolint:errcheck // nobody is left to tell
			_ = b.dir.Close()
		}()
	}
}
