package blob

import (
	"encoding/binary"
	"errors"
	"io"

	"example.com/sluice/copywork"
)

// A blob in [copywork.FormatStreams] is a run of frames: a byte that names the
// stream, a length in three bytes, big-endian, and that many bytes.

// The streams of a command.
const (
	Stdout byte = 1
	Stderr byte = 2
)

const maxFrame = 32 << 10

// Framer writes one stream into a blob, up to a limit. Each frame is one Write, so
// two framers can share a [Writer].
type Framer struct {
	To     io.Writer
	Stream byte
	Limit  int64
	// Size counts the bytes that were kept. Cut says that further bytes were dropped.
	Size int64
	Cut  bool
	// Err is the first failure of To.
	Err error
}

// Write never fails, because a failure to deliver the output must not end the command.
func (f *Framer) Write(p []byte) (int, error) {
	kept := p[:min(int64(len(p)), f.Limit-f.Size)]
	f.Size = f.Size + int64(len(kept))
	f.Cut = f.Cut || len(kept) < len(p)
	for len(kept) > 0 && f.Err == nil {
		n := min(len(kept), maxFrame)
		frame := binary.BigEndian.AppendUint32(make([]byte, 0, 4+n), uint32(f.Stream)<<24|uint32(n))
		_, f.Err = f.To.Write(append(frame, kept[:n]...))
		kept = kept[n:]
	}
	return len(p), nil
}

var errFrame = copywork.Errorf(copywork.Internal, "the provider sent a command's output in malformed frames")

// Unframe copies each stream in r to its writer, a frame at a time, until r ends.
func Unframe(r io.Reader, stdout, stderr io.Writer) error {
	to := map[byte]io.Writer{Stdout: stdout, Stderr: stderr}
	buf := make([]byte, maxFrame)
	for {
		_, err := io.ReadFull(r, buf[:4])
		if errors.Is(err, io.EOF) {
			return nil
		}
		w := to[buf[0]]
		n := binary.BigEndian.Uint32(buf) & (1<<24 - 1)
		if err == nil && (w == nil || n == 0 || n > maxFrame) {
			return errFrame
		}
		if err == nil {
			_, err = io.ReadFull(r, buf[:n])
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errFrame
		}
		if err == nil {
			_, err = w.Write(buf[:n])
		}
		if err != nil {
			return err
		}
	}
}
