package spool

import (
	"context"

	"example.com/sluice/hub/internal/store"
)

// This file measures how much a spool holds.

// Used implements [Spool].
func (s *Directory) Used(context.Context) (bytes int64, err error) {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	for _, owner := range s.ledger.owners {
		bytes += owner.stored
	}
	return bytes, nil
}

// InFlight implements [Spool].
func (s *Directory) InFlight(ctx context.Context, db *store.Store) (bytes int64, err error) {
	open, err := db.OpenSpooled(ctx)
	if err != nil {
		return 0, err
	}
	for _, id := range open {
		bytes += s.ledger.storedBy(&s.get(id).account)
	}
	return bytes, nil
}

// storedBy returns a blob's bytes on the disk. Every change to them holds the ledger's lock too, so the caller need
// not wait for the blob's lock, which is held during writes.
func (l *ledger) storedBy(a *account) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return a.stored
}

// Room returns how many more bytes fit before the filesystem reaches its floor.
func (s *Directory) Room(context.Context) (bytes int64, err error) {
	room, err := s.ledger.room()
	return room.bytes, err
}

// Used implements [Spool]. It asks the store, and so works while the bucket is down.
func (b *Bucket) Used(ctx context.Context) (bytes int64, err error) { return b.db.BlobBytes(ctx) }

// InFlight implements [Spool].
func (*Bucket) InFlight(ctx context.Context, db *store.Store) (bytes int64, err error) {
	return db.OpenBlobBytes(ctx)
}
