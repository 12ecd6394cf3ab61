package spool

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"example.com/sluice/internal/blob"
)

// fileWriter is the [Writer] of a file.
type fileWriter struct {
	blob   *file
	gen    *generation
	begin  Begin
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func (b *file) begin(ctx context.Context, begin Begin) (Writer, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.ready(); err != nil {
		return nil, b.failures.explain(err)
	}
	resume, err := holdState{b.gen.status(), b.frozen, b.writer != nil, time.Since(b.released)}.grant(&begin)
	if err != nil {
		return nil, err
	}
	b.evict(blob.ErrStale)
	b.account.output = begin.Output
	if resume {
		err = b.reopen(begin.Head)
	} else {
		err = b.restart(begin)
	}
	if err == nil {
		err = b.spool.ledger.reserve(&b.account, b.gen.Length-b.gen.size)
	}
	if err != nil {
		b.spool.ledger.set(&b.account, usage{stored: b.account.stored})
		return nil, b.failures.explain(err)
	}
	w := &fileWriter{blob: b, gen: b.gen, begin: begin}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	b.writer = w
	return w, nil
}

// reopen goes on with the current generation.
func (b *file) reopen(head Head) error {
	b.gen.Head = resumed(b.gen.Head, head)
	switch {
	case b.frozen:
		return nil // its writer can only repeat the seal
	case b.gen.start == 0:
		return b.create(b.gen.Head)
	}
	// A crash or a full disk may have left bytes after the last frame, which must not be read as further frames.
	err := os.Truncate(b.path, b.gen.end)
	if errors.Is(err, fs.ErrNotExist) {
		b.empty()
		return blob.ErrStale
	}
	return err
}

// restart begins a new generation.
func (b *file) restart(begin Begin) error {
	b.empty()
	if b.onDisk {
		if err := removeFile(b.path); err != nil {
			return err
		}
		b.onDisk = false
	}
	if err := b.spool.ledger.announce(&b.account, begin.Length); err != nil {
		return err
	}
	return b.create(begin.Head)
}

// empty drops the bytes of the current generation, and ends its readers. The generation's name stays, so that the
// next one cannot be given the same name for other bytes.
func (b *file) empty() {
	if b.gen != nil {
		b.gen = &generation{Head: b.gen.Head, name: b.gen.name}
	}
	b.account.oversized = false
	b.spool.ledger.set(&b.account, usage{})
	b.notify()
}

// create makes a file that has only a head, and makes that the current generation.
func (b *file) create(head Head) error {
	if b.onDisk {
		if err := removeFile(b.path); err != nil {
			return err
		}
	}
	b.onDisk = true
	var start int64
	err := b.spool.files.with(b.path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, func(f *os.File) (err error) {
		start, err = writeHead(f, head)
		return err
	})
	if err != nil {
		return err
	}
	b.gen = &generation{Head: head, name: head.Hold.Generation(), start: start, end: start}
	b.notify()
	return nil
}

func (w *fileWriter) Context() context.Context { return w.ctx }

func (w *fileWriter) fail(cause error) { w.cancel(cause) }
func (w *fileWriter) Flush() error     { return nil }

func (w *fileWriter) Status() Status {
	w.blob.mu.Lock()
	defer w.blob.mu.Unlock()
	return w.gen.status()
}

func (w *fileWriter) Append(p []byte) error {
	for len(p) > 0 {
		n := min(len(p), blob.ChunkSize)
		if err := w.appendFrame(p[:n]); err != nil {
			return err
		}
		p = p[n:]
		if !w.blob.flowing.Swap(true) && w.begin.OnFlow != nil {
			w.begin.OnFlow()
		}
	}
	return nil
}

func (w *fileWriter) appendFrame(p []byte) error {
	b := w.blob
	b.mu.Lock()
	defer b.mu.Unlock()
	size := w.gen.size + int64(len(p))
	if b.writer != w || b.frozen {
		return cmp.Or(context.Cause(w.ctx), blob.ErrStale)
	}
	if err := w.begin.allows(w.gen.Head, size); err != nil {
		return err
	}
	frame := planFrame(w.gen.end, p)
	before := b.account.usage
	if err := b.spool.ledger.charge(&b.account, frame.cost, size, w.gen.Length); err != nil {
		return b.failures.explain(err)
	}
	var end int64
	err := b.spool.files.with(b.path, os.O_WRONLY, func(f *os.File) (err error) {
		end, err = frame.write(f)
		return err
	})
	if err != nil {
		// Part of the frame may be in the file, and only the next Begin cuts that off.
		err = b.failures.explain(err)
		b.spool.ledger.set(&b.account, before)
		w.release(err)
		return err
	}
	w.gen.size, w.gen.end = size, end
	b.failures.progress()
	b.notify()
	return nil
}

func (w *fileWriter) End() {
	w.blob.mu.Lock()
	defer w.blob.mu.Unlock()
	w.release(nil)
}

// release gives up the hold and its reservation.
func (w *fileWriter) release(cause error) {
	if b := w.blob; b.writer == w {
		b.writer = nil
		b.released = time.Now()
		b.spool.ledger.unreserve(&b.account)
	}
	w.cancel(cause)
}
