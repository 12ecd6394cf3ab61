package spool

import (
	"errors"
	"io"
	"sync"
	"time"

	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/internal/blob"
)

// flushAfter bounds how long bytes wait for their frame to fill.
const flushAfter = 100 * time.Millisecond

// AppendFrom appends and flushes all of r. What arrived before a failure of r is kept.
// While r stalls, only a small buffer is held.
func AppendFrom(w Writer, r io.Reader) error {
	const tlsRecord = 16 << 10 // one read returns no more
	g := &gatherer{w: w, owner: budget.Owner(w.Context())}
	add := g.add
	if _, gathersItself := w.(*bucketWriter); gathersItself {
		add = w.Append
	}
	buf := make([]byte, tlsRecord)
	for {
		n, readErr := r.Read(buf)
		if err := add(buf[:n]); err != nil {
			return err
		}
		if readErr == nil {
			continue
		}
		if err := g.flush(); err != nil {
			return err
		}
		if !errors.Is(readErr, io.EOF) {
			return readErr
		}
		return w.Flush()
	}
}

// gatherer collects small reads into large frames, for as long as the budget of memory has a chunk for it.
// It has the chunk only while bytes wait in it.
type gatherer struct {
	w     Writer
	owner string

	mu     sync.Mutex
	chunk  *[blob.ChunkSize]byte
	filled int
	timer  *time.Timer
	err    error
}

func (g *gatherer) add(p []byte) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for len(p) > 0 && g.err == nil {
		if g.chunk == nil {
			if !budget.Incoming.TryTake(g.owner, blob.ChunkSize) {
				return g.w.Append(p)
			}
			g.chunk = blob.GetChunk()
			g.timer = time.AfterFunc(flushAfter, func() { _ = g.flush() }) // g.err keeps the error
		}
		n := copy(g.chunk[g.filled:], p)
		g.filled += n
		p = p[n:]
		if g.filled == blob.ChunkSize {
			g.appendChunk()
		}
	}
	return g.err
}

func (g *gatherer) flush() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.chunk != nil {
		g.appendChunk()
	}
	return g.err
}

// appendChunk appends what has been gathered, and gives the chunk back.
func (g *gatherer) appendChunk() {
	g.timer.Stop()
	g.err = g.w.Append(g.chunk[:g.filled])
	if g.err != nil {
		g.w.fail(g.err) // this interrupts a read that is under way
	}
	blob.PutChunk(g.chunk)
	budget.Incoming.Release(g.owner, blob.ChunkSize)
	g.chunk = nil
	g.filled = 0
}
