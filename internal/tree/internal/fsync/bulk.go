package fsync

import (
	"errors"
	"time"

	"example.com/sluice/internal/tree"
)

// bulk syncs a batch by syncing its whole filesystem, which takes far less
// processor time and far fewer disk flushes. That also waits for every other tenant's
// writes, so it is given only a moment, after which the batch is synced file by file.
type bulk struct {
	dir tree.BulkSyncer
	// late has the outcome of a call that was not waited for.
	late   chan error
	misses int
	used   bool // for the last batch
}

const (
	bulkPatience  = 100 * time.Millisecond
	maxBulkMisses = 8
)

// newBulk must come before the first write, whose failure dir could otherwise miss.
func newBulk(parent tree.Dir, name string) *bulk {
	dir, err := parent.OpenDir(name)
	if err != nil {
		return nil
	}
	if whole, ok := dir.(tree.BulkSyncer); ok {
		return &bulk{dir: whole}
	}
	_ = dir.Close()
	return nil
}

func (b *bulk) serves() bool { return b != nil && b.used }

// sync reports whether it has dealt with all that was written before it was called.
func (b *bulk) sync(files int) (done bool, err error) {
	if b == nil || b.misses >= maxBulkMisses || files == 0 || files < syncBatch && !b.serves() {
		return false, nil
	}
	if b.late != nil {
		select {
		case err := <-b.late:
			// A failure is reported only once, and may have been this batch's.
			if b.late = nil; err != nil {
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
	case <-time.After(bulkPatience):
		b.late, b.used = ended, false
		b.misses++
		return false, nil
	}
}

func (b *bulk) outcome(err error) (bool, error) {
	if errors.Is(err, errors.ErrUnsupported) {
		b.misses = maxBulkMisses
		return false, nil
	}
	b.used = true
	return true, err
}

func (b *bulk) close() {
	switch {
	case b == nil:
	case b.late == nil:
		_ = b.dir.Close()
	default:
		go func() {
			<-b.late //nolint:errcheck // nobody is left to tell
			_ = b.dir.Close()
		}()
	}
}
