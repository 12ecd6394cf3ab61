package blob

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"time"

	"example.com/sluice/copywork"
)

// Source opens a blob at an offset of a generation. If generation is "", it opens the current generation at its start.
// The connection lasts until ctx ends.
type Source func(ctx context.Context, generation string, offset int64) (*Stream, error)

// Stream is one connection from the hub's spool.
type Stream struct {
	Generation string
	Shape      copywork.Shape
	// Body may return no bytes and no error, as a heartbeat.
	Body io.ReadCloser
	// Seal is called once Body has ended.
	Seal func() (Seal, error)
}

// Source serves an inline blob.
func (s *Sealed) Source(context.Context, string, int64) (*Stream, error) {
	return &Stream{
		s.Generation,
		s.Shape,
		io.NopCloser(bytes.NewReader(s.Content)),
		func() (Seal, error) { return s.Seal, nil },
	}, nil
}

// Receiver receives one blob.
type Receiver struct {
	Source Source
	Policy Policy
	// Once says that what was consumed cannot be taken back.
	Once bool
}

// Receive hands the blob to consume, which must read to its end, and returns its
// SHA-256. The reader reaches io.EOF only if size and digest agree with the seal.
// If the sender starts over, consume fails and is called again.
func (r Receiver) Receive(ctx context.Context, consume func(copywork.Shape, io.Reader) error) (string, error) {
	for {
		in := &reader{Receiver: r, digest: sha256.New()}
		in.ctx, in.cancel = context.WithCancelCause(ctx)
		err := r.Policy.Retry(ctx, in.connect)
		if err == nil {
			err = consume(in.stream.Shape, in)
		}
		in.disconnect()
		in.cancel(nil)
		if errors.Is(in.err, errInterrupted) {
			in.err = nil
		}
		switch stale := errors.Is(in.err, ErrStale) || errors.Is(err, ErrStale); {
		case stale && r.Once && in.offset > 0:
			return "", copywork.Errorf(copywork.SourceChanged,
				"the sender had to start over after %d bytes, and a pipe cannot be rewound", in.offset).
				WithRemedy("What was written is incomplete. Run the command again, or copy to a file, which can always start over.")
		case stale:
		case in.err != nil && !errors.Is(in.err, io.EOF): // consume may have wrapped or replaced this error.
			return "", in.err
		case err == nil && in.err == nil:
			return "", copywork.Errorf(copywork.Internal, "the blob was not read to its end")
		default:
			return in.sum(), err
		}
	}
}

type reader struct {
	Receiver
	ctx        context.Context
	cancel     context.CancelCauseFunc
	generation string
	offset     int64
	digest     hash.Hash
	stream     *Stream
	watchdog   *connWatchdog
	// connectedAt is when the hub answered with the current stream.
	connectedAt time.Time
	err         error
}

var errInterrupted = errors.New("the rest of the blob is not wanted")

// Interrupt ends a Read that is under way in another goroutine, and fails every later Read. A consumer that reads
// ahead needs that when it gives up, because it must not return while the blob is being read.
func (r *reader) Interrupt() { r.cancel(errInterrupted) }

func (r *reader) sum() string { return hex.EncodeToString(r.digest.Sum(nil)) }

func (r *reader) connect() error {
	r.watchdog = newConnWatchdog(r.ctx)
	err := r.watchdog.within(r.Policy.Stall, func() (err error) {
		r.stream, err = r.Source(r.watchdog.ctx, r.generation, r.offset)
		return err
	})
	if err == nil && r.generation != "" && r.stream.Generation != r.generation {
		err = ErrStale
	}
	if err != nil {
		r.disconnect()
		return err
	}
	r.generation = r.stream.Generation
	r.connectedAt = time.Now()
	return nil
}

func (r *reader) disconnect() {
	if r.stream != nil {
		_ = r.stream.Body.Close()
	}
	if r.watchdog != nil {
		r.watchdog.close()
	}
	r.stream = nil
	r.watchdog = nil
}

func (r *reader) Read(p []byte) (n int, err error) {
	for n == 0 && r.err == nil && len(p) > 0 {
		r.err = r.Policy.Retry(r.ctx, func() (err error) {
			if errors.Is(context.Cause(r.ctx), errInterrupted) {
				return errInterrupted
			}
			if r.stream == nil {
				if err := r.connect(); err != nil {
					return err
				}
			}
			n, err = r.readStream(p)
			return err
		})
	}
	if n > 0 {
		return n, nil
	}
	return 0, r.err
}

// readStream reads once. Bytes that came with a dropped connection count.
func (r *reader) readStream(p []byte) (n int, err error) {
	err = r.watchdog.within(r.Policy.Stall, func() (err error) {
		n, err = r.stream.Body.Read(p)
		r.digest.Write(p[:n])
		r.offset += int64(n)
		if errors.Is(err, io.EOF) {
			return r.verify()
		}
		return err
	})
	if err == nil || errors.Is(err, io.EOF) {
		return n, err
	}
	r.disconnect()
	// A silent sender is not an outage. If this connection worked, the time allowed for an outage starts again.
	hasWorked := n > 0 || time.Since(r.connectedAt) >= SteadyConnection
	if errors.Is(err, errStalled) || hasWorked && errors.Is(err, copywork.HubUnreachable) {
		return n, nil
	}
	return n, err
}

func (r *reader) verify() error {
	seal, err := r.stream.Seal()
	switch {
	case err != nil:
		return err
	case seal.Generation != r.generation:
		return ErrStale
	case seal.Size > r.offset:
		return copywork.Errorf(copywork.HubUnreachable, "the stream ended after %d of %d bytes", r.offset, seal.Size).
			WithRemedy("Try again.")
	case seal.Size < r.offset || seal.SHA256 != "" && seal.SHA256 != r.sum():
		return copywork.Errorf(copywork.DigestMismatch,
			"%d bytes with SHA-256 %s arrived, but the sender declared %d bytes with %s",
			r.offset, r.sum(), seal.Size, seal.SHA256).
			WithRemedy("Nothing was published. Check the digest, then send it again.")
	}
	return io.EOF
}
