package search

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

const (
	// bufferSize is how much of a file is read at once.
	bufferSize = 64 << 10
	// maxHeldBytes is how much memory a worker's results take before it passes them on. resultBytes is what each
	// takes besides its text.
	maxHeldBytes = 16 << 10
	resultBytes  = 96
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// worker scans one batch after another.
type worker struct {
	*Search
	// searched is the reporter's count of bytes.
	searched *atomic.Int64
	finder   finder
	buffer   *[bufferSize]byte

	batch     *batch
	held      []result
	heldBytes int
}

func newWorker(s *Search, searched *atomic.Int64) *worker {
	return &worker{Search: s, searched: searched, finder: finder{pattern: s.pattern}}
}

func (w *worker) run(ctx context.Context, batches <-chan *batch) {
	w.buffer = buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(w.buffer)
	for b := range batches {
		w.batch = b
		b.err = w.scanBatch(ctx)
		b.dir.release()
		w.passOn()
		close(b.results)
	}
}

func (w *worker) scanBatch(ctx context.Context) error {
	for _, it := range w.batch.items {
		var err error
		switch {
		case ctx.Err() != nil:
			err = context.Cause(ctx)
		case it.name == "":
			w.add(it.notice, 0)
		case w.file != nil:
			err = w.scanOnlyFile(ctx, it.name)
		default:
			err = w.scanEntry(ctx, it.name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) scanOnlyFile(ctx context.Context, name string) error {
	err := w.scanFile(ctx, *w.file, name)
	if err == nil || endsSearch(ctx, err) {
		return err
	}
	return w.volume.Explain(w.volume.Show(w.req.Path), err)
}

func (w *worker) scanEntry(ctx context.Context, name string) error {
	rel := tree.Join(w.batch.dir.rel, name)
	file, info, err := w.batch.dir.Open(name)
	if err == nil {
		err = w.scanFile(ctx, openFile{file, info.Size}, rel)
		_ = file.Close()
	}
	switch {
	case err == nil || endsSearch(ctx, err):
		return err
	case transient.Is(err):
		return w.volume.Explain(rel, err)
	case !isGone(err):
		w.add(skipOf(w.volume, rel, err), 0)
	}
	return nil
}

// endsSearch reports whether err is about the whole search, and not about a file.
func endsSearch(ctx context.Context, err error) bool {
	return errors.Is(err, limitBytes) || ctx.Err() != nil && errors.Is(err, context.Cause(ctx))
}

// add holds a result that was found once offset bytes of the current file had been searched.
func (w *worker) add(found result, offset int64) {
	found.position = w.batch.bytes + offset
	w.held = append(w.held, found)
	w.heldBytes += resultBytes + len(found.match.Text)
	if found.long != nil {
		w.passOn()
		<-w.batch.copied
	} else if w.heldBytes >= maxHeldBytes {
		w.passOn()
	}
}

// passOn gives the held results to the reporter. It waits while the reporter is behind.
func (w *worker) passOn() {
	if len(w.held) > 0 {
		w.batch.results <- w.held
	}
	w.held = nil
	w.heldBytes = 0
}
