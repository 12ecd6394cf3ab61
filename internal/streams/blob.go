package streams

import (
	"errors"
	"io"
)

// Framer writes one stream into a blob, up to a limit. Each frame is one Write, so two framers can share a writer.
type Framer struct {
	To     io.Writer
	Stream Kind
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
	f.Size += int64(len(kept))
	f.Cut = f.Cut || len(kept) < len(p)
	for len(kept) > 0 && f.Err == nil {
		n := min(len(kept), MaxPayload)
		frame := Frame{Kind: f.Stream, Data: kept[:n]}
		_, f.Err = f.To.Write(frame.Append(make([]byte, 0, HeaderSize+n)))
		kept = kept[n:]
	}
	return len(p), nil
}

// Unframe copies each stream in the output of an exec to its writer, a frame at a time, until r ends.
func Unframe(r io.Reader, stdout, stderr io.Writer) error {
	to := map[Kind]io.Writer{Stdout: stdout, Stderr: stderr}
	var decoder Decoder
	buf := make([]byte, 2*MaxPayload)
	for readErr := error(nil); ; {
		frame, err := decoder.Next()
		switch {
		case err != nil:
			return err
		case to[frame.Kind] != nil:
			if _, err := to[frame.Kind].Write(frame.Data); err != nil {
				return err
			}
		case frame.Kind != 0:
			return ErrMalformed
		case errors.Is(readErr, io.EOF):
			return decoder.Close()
		case readErr != nil:
			return readErr
		default:
			var n int
			n, readErr = r.Read(buf)
			decoder.Feed(buf[:n])
		}
	}
}
