package fsync

import (
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"example.com/sluice/internal/tree"
)

// disk numbers its files, and knows how they became durable.
type disk struct {
	tree.Dir
	takes time.Duration
	err   error
	// Files up to covered were written before a SyncAll began that has succeeded.
	written, covered, fsyncs, lost, open atomic.Int64
}

func (d *disk) Close() error { return nil }

func (d *disk) SyncAll() error {
	written := d.written.Load()
	if time.Sleep(d.takes); d.err == nil {
		d.covered.Store(written)
	}
	return d.err
}

type diskFile struct {
	*disk
	number int64
	synced bool
}

func (f *diskFile) Sync() error {
	f.synced = true
	f.fsyncs.Add(1)
	return nil
}

func (f *diskFile) Close() error {
	if f.open.Add(-1); !f.synced && f.number > f.covered.Load() {
		f.lost.Add(1)
	}
	return nil
}

func TestBulkSync(t *testing.T) {
	const many = 20*batchSize + 1
	for _, c := range []struct {
		name          string
		disk          *disk
		files, fsyncs int64
		fails         error
	}{
		{"a few files do not wait for other tenants", &disk{}, batchSize - 1, batchSize - 1, nil},
		{"many need no fsync of their own", &disk{takes: bulkTimeout / 2}, many, 0, nil},
		{"unless the filesystem cannot promise that", &disk{err: errors.ErrUnsupported}, many, many, nil},
		{"or another tenant keeps it busy", &disk{takes: time.Hour}, many, many, nil},
		{"a failure is the copy's", &disk{err: syscall.EIO}, many, 0, syscall.EIO},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, began := c.disk, time.Now()
				s := &Batcher{bulk: &bulkSyncer{dir: d}, descriptors: tree.NewBudget(1 << 20).NewLoan()}
				for range c.files {
					if d.open.Add(1) > 4*batchSize {
						t.Fatal("too many descriptors are open")
					}
					_ = s.Add(&diskFile{disk: d, number: d.written.Add(1)}) // wait has it too
				}
				if err := s.Wait(); !errors.Is(err, c.fails) || err == nil && d.lost.Load() > 0 || d.fsyncs.Load() != c.fsyncs ||
					d.open.Load() > 0 {
					t.Errorf("got %v, with %d fsyncs, %d files not durable and %d open", err, d.fsyncs.Load(), d.lost.Load(),
						d.open.Load())
				}
				if took := time.Since(began); took > time.Second {
					t.Errorf("it waited for %v", took)
				}
				time.Sleep(d.takes) // for a call that was left behind
			})
		})
	}
}
