package spool

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"

	"example.com/sluice/internal/blob"
)

// freeze implements [Spool.Freeze].
func (b *file) freeze(seal blob.Seal, sync bool) (Head, error) {
	// Linux reports a failed writeback to one fsync only, so a concurrent fsync would wrongly succeed.
	b.syncing.Lock()
	defer b.syncing.Unlock()
	gen, wasFrozen, err := b.stopWriting(seal)
	if err != nil || !sync {
		return gen.Head, b.failures.explain(err)
	}
	if err = b.sync(gen); err == nil {
		b.failures.progress()
		return gen.Head, nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.frozen = wasFrozen // a sender that cannot repeat its seal alone sends the bytes again
	switch {
	case b.gone:
		return Head{}, ErrGone
	case errors.Is(err, fs.ErrNotExist):
		return Head{}, errDamaged
	}
	return Head{}, b.failures.explain(err)
}

// stopWriting freezes the blob if it is the one that seal describes, and returns a copy of its generation.
func (b *file) stopWriting(seal blob.Seal) (gen generation, wasFrozen bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.ready(); err != nil {
		return gen, false, err
	}
	if err := b.gen.status().matches(seal); err != nil {
		return gen, false, err
	}
	if b.gen.start == 0 && b.sealed == nil {
		return gen, false, blob.ErrStale // an empty generation whose file could not be made
	}
	b.evict(blob.ErrStale)
	wasFrozen = b.frozen
	b.frozen = true
	b.spool.ledger.set(&b.account, usage{stored: b.account.stored})
	return *b.gen, wasFrozen, nil
}

// sync makes the frozen file and its name durable.
//
// After a failed fsync, Linux takes the unwritten pages for clean, and the next fsync succeeds without writing them.
// So after one has failed, the bytes are first written again, to a new file.
func (b *file) sync(gen generation) error {
	b.spool.syncs <- struct{}{}
	defer func() { <-b.spool.syncs }()
	if b.syncFailed {
		if err := b.rewrite(gen); err != nil {
			return err
		}
		b.syncFailed = false
	}
	for _, path := range []string{b.path, b.spool.dir} {
		err := withFile(path, os.O_RDONLY, func(f *os.File) error {
			err := f.Sync()
			b.syncFailed = err != nil
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// rewrite replaces the file with a verified copy. Its frames keep their places, so its readers are not disturbed.
func (b *file) rewrite(gen generation) error {
	b.mu.Lock()
	stored := b.account.stored
	b.mu.Unlock()
	room, err := b.spool.ledger.room()
	if err != nil {
		return err
	}
	if stored > room.bytes {
		return room.exceeded()
	}

	fresh := b.path + "." + rand.Text()
	defer func() { _ = b.spool.pendingRemovals.remove(fresh) }() // it is tried again later
	err = withFile(b.path, os.O_RDONLY, func(from *os.File) error {
		return withFile(fresh, os.O_WRONLY|os.O_CREATE|os.O_EXCL, func(to *os.File) error {
			if err := copyFrames(to, from, gen.end); err != nil {
				return err
			}
			return to.Sync()
		})
	})
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.gone {
		return ErrGone
	}
	return os.Rename(fresh, b.path)
}

// copyFrames copies the frames before the position end, if all are intact.
func copyFrames(to, from *os.File, end int64) error {
	chunk := blob.GetChunk()
	defer blob.PutChunk(chunk)
	for position := int64(0); position < end; {
		fr, err := frameAt(from, position)
		if err != nil {
			return err
		}
		data, err := fr.read(from, chunk[:])
		if err != nil {
			return err
		}
		if position, err = planFrame(position, data).write(to); err != nil {
			return err
		}
	}
	return nil
}
