package codec

import (
	"encoding/binary"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/zstd"

	"example.com/sluice/internal/tree/internal/buffer"
)

// Compressor writes a zstd stream with one frame for each segment of its input. So several
// cores can work on it, and a segment that is not worth their time is stored as it is.
//
// Data that shrinks by half is always compressed, because the hub accepts bytes as fast as they come, and so a sender
// cannot tell whether the connection beyond the hub is slow. Data that shrinks less is compressed only while the
// sender's own connection is slow.
type Compressor struct {
	w       io.Writer
	always  bool
	now     func() time.Time
	filling *segment
	queue   []*segment // being compressed, oldest first
	// shrinking says that the latest segment shrank by half, so the next needs no samples.
	shrinking atomic.Bool
	// sent and waited describe the latest writes.
	sent   int64
	waited time.Duration
}

type segment struct {
	plain, frame []byte
	ready        sync.WaitGroup
}

const (
	segmentSize    = 512 << 10
	maxCompressors = 4
	// fastNetwork is the rate in bytes a second from which sending beats compressing a little.
	fastNetwork = 100 << 20
)

var (
	segments = sync.Pool{New: func() any { return &segment{plain: make([]byte, 0, segmentSize)} }}
	encoders = sync.Pool{New: func() any {
		// The blob's SHA-256 covers the stream, so zstd's own checksum would add nothing.
		enc, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(segmentSize), zstd.WithEncoderCRC(false), zstd.WithZeroFrames(true)) // the options are valid
		return enc
	}}
)

// NewCompressor returns a compressor that writes to w. With always, it compresses every segment.
func NewCompressor(w io.Writer, always bool) *Compressor {
	return &Compressor{w: w, always: always, now: time.Now}
}

func (c *Compressor) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if c.filling != nil && len(c.filling.plain) == segmentSize {
			if err := c.start(min(runtime.GOMAXPROCS(0), maxCompressors)); err != nil {
				return 0, err
			}
		}
		s := c.current()
		n := min(len(rest), segmentSize-len(s.plain))
		s.plain = append(s.plain, rest[:n]...)
		rest = rest[n:]
	}
	return len(p), nil
}

// Close writes the rest. A compressor that has failed needs no Close.
func (c *Compressor) Close() error { return c.start(0) }

func (c *Compressor) current() *segment {
	if c.filling == nil {
		c.filling = segments.Get().(*segment)
		c.filling.plain = c.filling.plain[:0]
	}
	return c.filling
}

// start begins to compress the current segment, and writes out the oldest segments until at most left remain.
func (c *Compressor) start(left int) error {
	s := c.current()
	slow := c.waited > time.Duration(c.sent)*time.Second/fastNetwork
	s.ready.Go(func() { c.encode(s, slow) })
	c.filling = nil
	c.queue = append(c.queue, s)
	for len(c.queue) > left {
		if err := c.write(c.queue[0]); err != nil {
			return err
		}
		c.queue = c.queue[1:]
	}
	return nil
}

func (c *Compressor) write(s *segment) error {
	// Both counts are halved at this size, so that they follow the present speed of the connection.
	const measuredBytes = 32 << 20
	s.ready.Wait()
	defer segments.Put(s)
	began := c.now()
	_, err := c.w.Write(s.frame)
	c.sent += int64(len(s.frame))
	c.waited += c.now().Sub(began)
	if c.sent > measuredBytes {
		c.sent /= 2
		c.waited /= 2
	}
	return err
}

func (c *Compressor) encode(s *segment, slow bool) {
	// The last segment is compressed without sampling, because that may make a short blob small enough to be inline.
	if !c.always && !c.shrinking.Load() && len(s.plain) == segmentSize {
		left := sampleRatio(func(p []byte, at int64) bool { return copy(p, s.plain[at:]) == len(p) }, segmentSize, 2<<10)
		if left > 0.9 || left > 0.5 && !slow {
			s.frame = appendStored(s.frame[:0], s.plain)
			return
		}
	}
	s.frame = appendCompressed(s.frame[:0], s.plain)
	c.shrinking.Store(len(s.frame) <= len(s.plain)/2)
}

func appendCompressed(out, plain []byte) []byte {
	enc := encoders.Get().(*zstd.Encoder)
	defer encoders.Put(enc)
	return enc.EncodeAll(plain, out)
}

// appendStored makes a frame of raw blocks, by section 3.1.1 of RFC 8878.
func appendStored(out, plain []byte) []byte {
	const header, blockSize = "\x28\xb5\x2f\xfd\x00\x38", 128 << 10 // with a window of one block
	out = append(out, header...)
	for len(plain) > 0 {
		n := min(len(plain), blockSize)
		block := uint32(n) << 3
		if n == len(plain) {
			block |= 1
		}
		out = binary.LittleEndian.AppendUint32(out, block)
		out = append(out[:len(out)-1], plain[:n]...)
		plain = plain[n:]
	}
	return out
}

// sampleRatio estimates how much is left of size bytes once they are compressed.
func sampleRatio(read func(p []byte, at int64) bool, size int64, sampleSize int) float64 {
	const samples = 16
	buf := buffer.Get()
	defer buffer.Put(buf)
	for i := range samples {
		if !read(buf[i*sampleSize:][:sampleSize], size/samples*int64(i)) {
			return 1
		}
	}
	taken := samples * sampleSize
	return float64(len(appendCompressed(buf[taken:taken], buf[:taken]))) / float64(taken)
}

// WorthCompressing guesses whether a file that travels alone is worth a zstd stream, which costs
// both ends a second SHA-256.
func WorthCompressing(file io.ReaderAt, size int64) bool {
	const worthwhile = 1 << 20
	read := func(p []byte, at int64) bool {
		_, err := file.ReadAt(p, at)
		return err == nil
	}
	return size >= worthwhile && sampleRatio(read, size, 8<<10) < 2.0/3
}
