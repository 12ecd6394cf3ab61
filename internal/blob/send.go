package blob

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"slices"
	"sync"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
)

// Sink takes the hold on a blob, and says how many bytes of that generation the
// hub has already. The connection lasts until ctx ends.
type Sink func(ctx context.Context, hold Hold, shape copywork.Shape) (conn Conn, offset int64, err error)

// Conn is one connection to the hub's spool.
type Conn interface {
	// Send must not keep p.
	Send(p []byte) error
	// End returns once the hub has every byte.
	End(Seal) error
}

// Sender sends one blob.
type Sender struct {
	Sink   Sink
	Policy Policy
	// Writer identifies the sender, and stays the same when the sender is restarted. Run is higher after each restart.
	Writer string
	Run    uint32
	// Window is how many chunks are kept for sending again after a cut. It should
	// exceed what the network can hold in flight.
	Window int
	// Once says that the source cannot be read twice.
	Once bool
	// Live says that someone is watching the output, so even a few bytes are sent promptly.
	Live bool
	// NeverInline sends even a small blob to the spool.
	NeverInline bool
	// Spill, if set, is called once, when the blob turns out too large to be inline.
	Spill func(copywork.Shape) error
}

// Send calls produce, and delivers what it writes to the hub. If that is small, Send returns it inline instead. Send
// calls produce again if the source changed while it was read, or if the hub lost more than the window holds.
func (s Sender) Send(ctx context.Context, produce func(*Writer) error) (*Sealed, error) {
	spooled := s.NeverInline
	delays := backoff.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for attempt := uint32(0); ; attempt++ {
		w := &Writer{
			ctx:     ctx,
			sender:  s,
			hold:    Hold{Writer: s.Writer, Attempt: s.Run*maxAttempts + attempt},
			digest:  sha256.New(),
			spooled: spooled,
		}
		sealed, err := w.run(produce)
		spooled = w.spooled
		lost := errors.Is(err, ErrStale)
		isLast := attempt+1 == maxAttempts
		readAgain := errors.Is(err, copywork.SourceChanged) && !s.Once && !isLast
		switch {
		case !lost && !readAgain:
			return sealed, err
		case lost && s.Once:
			return nil, copywork.Errorf(copywork.HubUnreachable,
				"the hub lost part of the upload, and a pipe cannot be rewound").
				WithRemedy("Nothing was changed. Run the command again, or copy from a file, which can always resume.")
		case lost && isLast:
			return nil, copywork.Errorf(copywork.HubUnreachable, "the hub lost part of the upload %d times", maxAttempts).
				WithRemedy("Try again.")
		}
		if err := delays.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

// Writer takes one generation of a blob.
type Writer struct {
	ctx    context.Context
	sender Sender
	digest hash.Hash

	mu       sync.Mutex
	shape    copywork.Shape
	hold     Hold
	window   [][]byte // the latest bytes, in chunks of which all but the last are full
	base     int64    // the offset of window[0]
	size     int64
	sent     int64
	kept     int64 // the most that the hub has said it has
	pace     Pace
	spooled  bool
	conn     Conn
	watchdog *connWatchdog
	err      error
}

func (w *Writer) run(produce func(*Writer) error) (*Sealed, error) {
	defer w.release()
	done := make(chan struct{})
	var flusher sync.WaitGroup
	flusher.Go(func() { w.flushUntil(done) })
	err := produce(w)
	close(done)
	flusher.Wait()
	switch {
	case w.err != nil: // produce may have wrapped or replaced this error.
		return nil, w.err
	case err != nil:
		return nil, err
	case !w.spooled && w.size < InlineSize:
		return Inline(w.shape, slices.Concat(w.window...)), nil
	}
	seal := Seal{w.hold.Generation(), w.size, hex.EncodeToString(w.digest.Sum(nil))}
	if err := w.flush(&seal); err != nil {
		return nil, err
	}
	return &Sealed{Seal: seal, Shape: w.shape}, nil
}

// flushUntil periodically sends the bytes of a slow source, which would otherwise wait until they fill a chunk.
func (w *Writer) flushUntil(done <-chan struct{}) {
	every := 250 * time.Millisecond
	least := int64(InlineSize)
	if w.sender.Live {
		every = 50 * time.Millisecond
		least = 0
	}
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
		}
		w.mu.Lock()
		if w.err == nil && w.sent < w.size && w.size >= least {
			w.err = w.flush(nil)
		}
		w.mu.Unlock()
	}
}

// Describe sets the blob's shape. Call it before Write.
func (w *Writer) Describe(shape copywork.Shape) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.shape = shape
}

func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.digest.Write(p)
	n := 0
	for n < len(p) && w.err == nil {
		last := w.room()
		copied := copy((*last)[len(*last):ChunkSize], p[n:])
		*last = (*last)[:len(*last)+copied]
		n += copied
		w.size += int64(copied)
		if len(*last) == ChunkSize {
			w.err = w.flush(nil)
		}
	}
	return n, w.err
}

// AvailableBuffer returns an empty buffer with room for at least one byte, as [bufio.Writer.AvailableBuffer] does.
// Bytes that are appended to it and passed to the next Write are not copied.
func (w *Writer) AvailableBuffer() []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := *w.room()
	return last[len(last):]
}

// room returns the window's last chunk, after making sure that it has space. A full window reuses its oldest chunk.
func (w *Writer) room() *[]byte {
	switch n := len(w.window); {
	case n > 0 && len(w.window[n-1]) < ChunkSize:
	case n > 0 && n >= w.sender.Window:
		oldest := w.window[0]
		w.window = append(slices.Delete(w.window, 0, 1), oldest[:0])
		w.base += ChunkSize
	default:
		w.window = append(w.window, GetChunk()[:0])
	}
	return &w.window[len(w.window)-1]
}

// flush sends the unsent bytes, and then the seal if there is one. It reconnects as often as necessary.
func (w *Writer) flush(seal *Seal) error {
	if !w.spooled && w.sender.Spill != nil {
		if err := w.sender.Spill(w.shape); err != nil {
			return err
		}
	}
	w.spooled = true
	for {
		kept := w.kept
		err := w.sender.Policy.Retry(w.ctx, func() error {
			err := w.flushOnce(seal)
			if errors.Is(err, copywork.HubUnreachable) && w.kept > kept {
				return errAdvanced
			}
			return err
		})
		if !errors.Is(err, errAdvanced) {
			return err
		}
	}
}

// errAdvanced restarts the policy's limit on an outage. A slow connection that breaks again and again is not an outage,
// as long as the hub has more bytes each time.
var errAdvanced = errors.New("the hub has more than before")

func (w *Writer) flushOnce(seal *Seal) error {
	err := w.connect()
	for err == nil && w.sent < w.size {
		err = w.sendPiece()
	}
	if err == nil && seal != nil {
		// The hub may have buffers to drain and a large file to sync.
		err = w.watchdog.within(10*w.sender.Policy.Stall, func() error { return w.conn.End(*seal) })
	}
	if err != nil {
		w.disconnect()
	}
	return err
}

func (w *Writer) connect() error {
	if w.conn != nil {
		return nil
	}
	w.hold.Try++
	w.watchdog = newConnWatchdog(w.ctx)
	w.pace = Pace{}
	return w.watchdog.within(w.sender.Policy.Stall, func() error {
		conn, offset, err := w.sender.Sink(w.watchdog.ctx, w.hold, w.shape)
		if err != nil {
			return err
		}
		if offset < w.base || offset > w.size {
			return ErrStale
		}
		w.conn = conn
		w.sent = offset
		w.kept = max(w.kept, offset)
		return nil
	})
}

func (w *Writer) sendPiece() error {
	at := w.sent - w.base
	n, err := w.pace.Send(w.window[at/ChunkSize][at%ChunkSize:], func(p []byte) error {
		return w.watchdog.within(w.sender.Policy.Stall, func() error { return w.conn.Send(p) })
	})
	w.sent += int64(n)
	return err
}

func (w *Writer) disconnect() {
	if w.watchdog != nil {
		w.watchdog.close()
	}
	w.conn = nil
	w.watchdog = nil
}

func (w *Writer) release() {
	w.disconnect()
	for _, chunk := range w.window {
		PutChunk((*[ChunkSize]byte)(chunk[:ChunkSize]))
	}
}
