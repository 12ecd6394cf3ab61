package spool

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/durable"
)

// Directory is the spool of one hub: a file for each blob, and the holds in memory.
type Directory struct {
	dir             string
	ledger          ledger
	pendingRemovals pendingRemovals
	// An fsync can take seconds, so syncs do not take the turns of reads and writes.
	files, syncs descriptors

	mu    sync.Mutex
	blobs map[string]*file
}

// Open returns an empty spool in dir. The caller must call Recover before using it.
func Open(dir string, limits Limits) (*Directory, error) {
	s := &Directory{
		dir:    dir,
		ledger: ledger{dir: dir, limits: limits, owners: map[string]usage{}},
		files:  make(descriptors, budget.SpoolDescriptors()/2),
		syncs:  make(descriptors, budget.SpoolDescriptors()/4), // each may have two files open
		blobs:  map[string]*file{},
	}
	return s, durable.MkdirAll(dir)
}

// Recover reads back the files of a store's blobs, and removes all others.
// A file that cannot be read just now is read when its blob is first used.
func (s *Directory) Recover(ctx context.Context, db *store.Store) error {
	err := db.EachSpooled(ctx, func(w work.Work) error {
		err := diskError(s.add(w).restore(w.Blob))
		if _, transient := errors.AsType[*DiskError](err); transient {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		if s.get(entry.Name()).gone && entry.Type().IsRegular() {
			_ = s.pendingRemovals.remove(filepath.Join(s.dir, entry.Name())) // it is tried again later
		}
	}
	return diskError(err)
}

// Ping implements [Spool].
func (s *Directory) Ping(context.Context) error {
	_, err := os.Stat(s.dir)
	return diskError(err)
}

// Add implements [Spool].
func (s *Directory) Add(w work.Work) { s.add(w) }

func (s *Directory) add(w work.Work) *file {
	owner, quota := w.BlobOwner()
	b := &file{
		spool:   s,
		path:    filepath.Join(s.dir, w.ID),
		account: account{owner: owner, quota: quota},
		changed: make(chan struct{}),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blobs[w.ID] = b
	return b
}

// get returns a work's blob. If there is none, it returns a blob that is marked as gone.
func (s *Directory) get(id string) *file {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.blobs[id]; b != nil {
		return b
	}
	return &file{spool: s, gone: true, changed: make(chan struct{})}
}

// Reconcile implements [Spool].
func (s *Directory) Reconcile(w work.Work) error {
	b := s.get(w.ID)
	if !w.Spooled() {
		s.mu.Lock()
		delete(s.blobs, w.ID)
		s.mu.Unlock()
		return b.remove()
	}
	if w.Blob != nil {
		b.seal(w.Blob.Seal)
	}
	return nil
}

// Begin implements [Spool].
func (s *Directory) Begin(ctx context.Context, id string, begin Begin) (Writer, error) {
	return s.get(id).begin(ctx, begin)
}

// Freeze implements [Spool].
func (s *Directory) Freeze(_ context.Context, id string, seal blob.Seal, sync bool) (Head, error) {
	return s.get(id).freeze(seal, sync)
}

// Read implements [Spool].
func (s *Directory) Read(ctx context.Context, id, generation string, offset int64) (*Reader, error) {
	return s.get(id).read(ctx, generation, offset)
}

// Status implements [Spool].
func (s *Directory) Status(_ context.Context, id string) (Status, error) {
	b := s.get(id)
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.ready(); err != nil {
		return Status{}, b.failures.explain(err)
	}
	return b.gen.status(), nil
}

// Flowing implements [Spool].
func (s *Directory) Flowing(_ context.Context, id string) bool { return s.get(id).flowing.Load() }
