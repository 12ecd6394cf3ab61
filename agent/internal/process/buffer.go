package process

import (
	"cmp"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/streams"
)

const (
	// chunkSize is the unit in which a buffer grows, and in which it drops its oldest output.
	chunkSize = streams.MaxPayload
	// minChunks is how many chunks a buffer can have without borrowing.
	minChunks = 2
	// MinBufferBytes is the smallest size of a buffer.
	MinBufferBytes = minChunks * chunkSize
)

// Buffer keeps the latest output of a process. When it is full, it drops its oldest chunk. Until AllowDropping is
// called, it drops only what has been acknowledged, and makes the writer wait otherwise. It is safe for concurrent use.
type Buffer struct {
	maxChunks int
	borrow    func() (release func())
	// blocked counts the writers that are waiting for output to be acknowledged.
	blocked atomic.Int32

	mu     sync.Mutex
	chunks []chunk
	loans  []func()
	// end is the offset after the last byte, and acked the offset up to which the lead reader has the output.
	end, acked int64
	mayDrop    bool
	// cutOff says that the output after end is lost.
	cutOff bool
	closed bool
	// changed, unless nil, is closed at the next change.
	changed chan struct{}
}

// chunk is a run of encoded frames.
type chunk struct {
	// start is the offset of the first frame, and lastFrame is the index in frames at which the last one begins.
	start     int64
	lastFrame int
	frames    []byte
}

func newBuffer(size int64, borrow func() (release func())) *Buffer {
	return &Buffer{maxChunks: int(size / chunkSize), borrow: borrow}
}

// Writer returns a writer for one of the two streams. It never fails.
func (b *Buffer) Writer(kind streams.Kind) io.Writer { return streamWriter{b, kind} }

type streamWriter struct {
	buffer *Buffer
	kind   streams.Kind
}

func (w streamWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n, full := w.buffer.add(w.kind, rest)
		if full != nil {
			w.buffer.blocked.Add(1)
			<-full
			w.buffer.blocked.Add(-1)
		}
		rest = rest[n:]
	}
	return len(p), nil
}

// add takes as much of p as fits into one chunk. If nothing fits, it returns a channel to wait on.
func (b *Buffer) add(kind streams.Kind, p []byte) (n int, full <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return len(p), nil
	}
	if !b.makeRoom() {
		return 0, b.nextChange()
	}
	n = b.chunks[len(b.chunks)-1].add(kind, p)
	b.end += int64(n)
	b.notify()
	return n, nil
}

// add extends the last frame if it can, so that many small writes cost no more than a large one.
func (c *chunk) add(kind streams.Kind, p []byte) int {
	n := min(len(p), chunkSize-len(c.frames))
	if len(c.frames) > 0 && streams.Kind(c.frames[c.lastFrame]) == kind {
		c.frames = streams.Extend(c.frames, c.lastFrame, p[:n])
		return n
	}
	c.lastFrame = len(c.frames)
	c.frames = streams.Frame{Kind: kind, Data: p[:n]}.Append(c.frames)
	return n
}

// makeRoom reports whether the last chunk has room, after adding a chunk or reusing the oldest if need be.
func (b *Buffer) makeRoom() bool {
	count := len(b.chunks)
	var reused []byte
	switch {
	case count > 0 && len(b.chunks[count-1].frames) < chunkSize:
		return true
	case count < minChunks: // The first chunks need no loan.
	case count < b.maxChunks && b.borrowChunk(): // The loan pays for a new chunk.
	case b.mayDrop || b.acked >= b.chunks[1].start:
		reused = b.chunks[0].frames[:0]
		b.chunks = slices.Delete(b.chunks, 0, 1)
	default:
		return false
	}
	b.chunks = append(b.chunks, chunk{start: b.end, frames: reused})
	return true
}

func (b *Buffer) borrowChunk() bool {
	release := b.borrow()
	if release != nil {
		b.loans = append(b.loans, release)
	}
	return release != nil
}

func (b *Buffer) nextChange() <-chan struct{} {
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return b.changed
}

func (b *Buffer) notify() {
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

func (b *Buffer) change(edit func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	edit()
	b.notify()
}

// AllowDropping lets the buffer drop output that nobody has read, so that its writer never waits again.
func (b *Buffer) AllowDropping() { b.change(func() { b.mayDrop = true }) }

// CutOff records that all further output is lost.
func (b *Buffer) CutOff() { b.change(func() { b.cutOff = true }) }

func (b *Buffer) acknowledge(offset int64) {
	b.change(func() { b.acked = max(b.acked, min(offset, b.end)) })
}

func (b *Buffer) close() {
	b.change(func() {
		for _, release := range b.loans {
			release()
		}
		b.chunks = nil
		b.loans = nil
		b.closed = true
	})
}

// Size returns how much output has been written, kept or not.
func (b *Buffer) Size() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.end
}

// reading is the result of a read.
type reading struct {
	// frames has a gap, or the frames of one chunk. next is the offset after them.
	frames []byte
	next   int64
	// If there are no frames, more is closed when there may be some, and cutOff says that the rest is lost.
	cutOff bool
	more   <-chan struct{}
}

// read appends the frames at offset to dst.
func (b *Buffer) read(dst []byte, offset int64) (reading, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
		return reading{}, errNotRunning
	case offset > b.end && !b.cutOff:
		return reading{}, streams.ErrPastEnd(offset, b.end)
	case offset >= b.end:
		return reading{frames: dst, next: offset, cutOff: b.cutOff, more: b.nextChange()}, nil
	}
	i, found := slices.BinarySearchFunc(b.chunks, offset, func(c chunk, at int64) int { return cmp.Compare(c.start, at) })
	if !found && i == 0 {
		gap := streams.Frame{Kind: streams.Gap, Gap: copywork.Gap{Bytes: b.start() - offset}}
		return reading{frames: gap.Append(dst), next: b.start()}, nil
	}
	if !found {
		i--
	}
	next := b.chunks[i].start
	for rest := b.chunks[i].frames; len(rest) > 0; {
		var frame streams.Frame
		frame, rest, _ = streams.Cut(rest) // The buffer has encoded these frames itself.
		if skip := max(offset-next, 0); skip < frame.Size() {
			dst = frame.Skip(skip).Append(dst)
		}
		next += frame.Size()
	}
	return reading{frames: dst, next: next}, nil
}

// start returns the offset of the oldest byte that is kept.
func (b *Buffer) start() int64 {
	if len(b.chunks) == 0 {
		return b.end
	}
	return b.chunks[0].start
}

// Snapshot returns all that is kept as frames, with gaps for the rest.
func (b *Buffer) Snapshot() (frames []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if dropped := b.start(); dropped > 0 {
		frames = streams.Frame{Kind: streams.Gap, Gap: copywork.Gap{Bytes: dropped}}.Append(frames)
	}
	for _, c := range b.chunks {
		frames = append(frames, c.frames...)
	}
	if b.cutOff {
		frames = streams.Frame{Kind: streams.Gap}.Append(frames)
	}
	return frames
}

// Restore fills an empty buffer from a snapshot, and allows dropping. A damaged snapshot is restored up to the damage.
func (b *Buffer) Restore(snapshot []byte) {
	b.AllowDropping()
	for len(snapshot) > 0 {
		frame, rest, err := streams.Cut(snapshot)
		switch {
		case err != nil || frame.Size() == 0:
			b.CutOff()
			return
		case frame.Kind == streams.Gap:
			b.change(func() { b.end += frame.Gap.Bytes })
		default:
			_, _ = b.Writer(frame.Kind).Write(frame.Data)
		}
		snapshot = rest
	}
}
