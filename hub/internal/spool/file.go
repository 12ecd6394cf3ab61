package spool

import (
	"errors"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/blob"
)

// file is one blob in a directory.
type file struct {
	spool    *Directory
	path     string
	flowing  atomic.Bool
	failures failures

	syncing    sync.Mutex
	syncFailed bool // the last fsync failed; guarded by syncing

	mu       sync.Mutex
	gen      *generation // nil until a writer has begun
	writer   *fileWriter
	released time.Time // when the last writer let go
	frozen   bool      // no writer may change it any more
	sealed   *blob.Seal
	gone     bool
	onDisk   bool         // a file may exist
	reload   func() error // set while the file could not be read back after a start
	account  account
	changed  chan struct{} // closed and replaced at each change
}

type generation struct {
	Head
	name       string
	size       int64 // of the blob so far
	start, end int64 // of its frames in the file, or 0 if it has no file with a head
}

func (b *file) notify() {
	close(b.changed)
	b.changed = make(chan struct{})
}

// ready returns an error unless the blob exists and its state is known.
func (b *file) ready() error {
	switch {
	case b.gone:
		return ErrGone
	case b.reload != nil:
		return b.reload()
	}
	return nil
}

// status returns the zero Status if g is nil.
func (g *generation) status() Status {
	if g == nil {
		return Status{}
	}
	return Status{g.Head, g.name, g.size}
}

func (b *file) seal(seal blob.Seal) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sealed = &seal
	b.notify()
}

func (b *file) evict(why error) {
	if b.writer != nil {
		b.writer.cancel(why)
		b.writer = nil
	}
}

func (b *file) remove() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.gone = true
	b.evict(ErrGone)
	b.notify()
	// The kernel frees a file's pages at its last close, which for a large one takes
	// long enough to keep a receipt waiting.
	const large = 64 << 20
	if b.account.stored > large {
		if f, err := os.Open(b.path); err == nil {
			defer func() { go f.Close() }()
		}
	}
	b.gen = nil
	b.spool.ledger.set(&b.account, usage{})
	if !b.onDisk {
		return nil
	}
	return b.spool.pendingRemovals.remove(b.path)
}

// restore reads back what a file holds after a start. For a sealed blob it trusts the store's record, and the blob's
// readers will find any damage. An unsealed blob is cut at its last intact frame, and its writer resumes from there.
func (b *file) restore(sealed *blob.Sealed) error {
	b.onDisk = true
	var gen generation
	var stored int64
	err := b.spool.files.with(b.path, os.O_RDONLY, func(f *os.File) (err error) {
		gen, stored, err = scan(f, sealed == nil)
		return err
	})
	if err != nil && !errors.Is(err, errDamaged) && !errors.Is(err, fs.ErrNotExist) {
		b.reload = func() error { return b.restore(sealed) }
		b.flowing.Store(true) // so that its agent asks for the bytes, if there are any
		return err
	}
	b.reload = nil
	switch {
	case sealed != nil:
		gen.name = sealed.Generation
		gen.Shape = sealed.Shape
		gen.size = sealed.Size
		b.frozen = true
		b.sealed = &sealed.Seal
	case err != nil:
		b.flowing.Store(false)
		return nil //nolint:nilerr // its writer starts over, and replaces the file
	}
	b.gen = &gen
	b.flowing.Store(gen.size > 0)
	b.spool.ledger.set(&b.account, usage{stored: min(stored, gen.size)})
	return nil
}

// scan reads a file's head and, if asked, finds its last intact frame. It also returns the space that the file takes.
func scan(f *os.File, frames bool) (gen generation, stored int64, err error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &stat); err != nil {
		return gen, 0, err
	}
	stored = stat.Blocks * 512
	if frames {
		// If the last run's fsync failed, the cache has pages that the disk lacks. This drops them.
		_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
	}
	gen.Head, gen.start, err = readHead(f)
	if err != nil || !frames {
		return gen, stored, err
	}
	gen.name = gen.Hold.Generation()
	gen.end = gen.start
	chunk := blob.GetChunk()
	defer blob.PutChunk(chunk)
	for {
		// A power cut can leave a frame's header without its bytes. Were the writer to
		// go on after such a hole, a blob that cannot be read would be acknowledged.
		fr, err := frameAt(f, gen.end)
		if err == nil {
			_, err = fr.read(f, chunk[:])
		}
		if errors.Is(err, errDamaged) {
			return gen, stored, nil // the blob so far ends here
		}
		if err != nil {
			return gen, stored, err
		}
		gen.end = fr.end()
		gen.size += fr.length
	}
}
