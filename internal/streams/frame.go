// Package streams encodes a command's output as frames, which is [copywork.FormatStreams]. A frame is a byte that
// gives its kind, a length in three bytes, big-endian, and that many bytes.
//
// An offset in a command's output counts the bytes of stdout and stderr together, in the order of their frames. It
// does not count the frames' headers.
package streams

import (
	"encoding/binary"
	"math"

	"example.com/sluice/copywork"
)

// Kind says what a frame holds.
type Kind byte

// The kinds of frame. The output of an exec has only the first two. No stored output has the last.
const (
	Stdout Kind = 1
	Stderr Kind = 2
	Gap    Kind = 3
	Input  Kind = 4
)

const (
	// HeaderSize is the number of bytes before a frame's payload.
	HeaderSize = 4
	// MaxPayload is the most that one frame holds.
	MaxPayload = 32 << 10
)

// Frame is a decoded frame. Its kind says which other field is set.
type Frame struct {
	Kind Kind
	// Data is a piece of stdout or stderr.
	Data []byte
	// Gap stands for output that is no longer kept.
	Gap copywork.Gap
	// Input is the state of the input that the frame's reader sends.
	Input copywork.InputStatus
}

// Size returns how far the frame advances the offset.
func (f Frame) Size() int64 { return int64(len(f.Data)) + f.Gap.Bytes }

// Skip returns the frame without the first n bytes of its size.
func (f Frame) Skip(n int64) Frame {
	if f.Kind == Gap {
		f.Gap.Bytes -= n
	} else {
		f.Data = f.Data[n:]
	}
	return f
}

// The sizes of the payloads that hold numbers.
const (
	gapSize   = 8
	inputSize = 8 + 8 + 1
)

// Append adds the encoded frame to dst. Data must not be longer than MaxPayload.
func (f Frame) Append(dst []byte) []byte {
	header := func(size int) []byte { return binary.BigEndian.AppendUint32(dst, uint32(f.Kind)<<24|uint32(size)) }
	switch f.Kind {
	case Gap:
		return binary.BigEndian.AppendUint64(header(gapSize), uint64(f.Gap.Bytes))
	case Input:
		dst = binary.BigEndian.AppendUint64(header(inputSize), uint64(f.Input.Offset))
		dst = binary.BigEndian.AppendUint64(dst, uint64(f.Input.Limit))
		if f.Input.Closed {
			return append(dst, 1)
		}
		return append(dst, 0)
	default:
		return append(header(len(f.Data)), f.Data...)
	}
}

// Extend adds data to the last of the encoded frames, which begins at the index start. The frame must stay within
// MaxPayload.
func Extend(frames []byte, start int, data []byte) []byte {
	header := frames[start:]
	binary.BigEndian.PutUint32(header, binary.BigEndian.Uint32(header)+uint32(len(data)))
	return append(frames, data...)
}

// ErrPastEnd refuses to read an output of the given size at a later offset.
func ErrPastEnd(offset, size int64) error {
	return copywork.Errorf(
		copywork.InvalidRequest,
		"the offset %d is past the %d bytes that the command has written",
		offset,
		size,
	)
}

// ErrMalformed reports frames that cannot be decoded, or that end too early.
var ErrMalformed = copywork.Errorf(copywork.Internal, "the provider sent a command's output in malformed frames")

// Cut decodes the first frame in data, and returns the bytes after it. The frame's Data is a part of data. If data
// holds no whole frame, the frame's Kind is 0 and rest is data.
func Cut(data []byte) (frame Frame, rest []byte, err error) {
	if len(data) < HeaderSize {
		return Frame{}, data, nil
	}
	size := int(binary.BigEndian.Uint32(data) & (1<<24 - 1))
	if size == 0 || size > MaxPayload {
		return Frame{}, nil, ErrMalformed
	}
	if len(data) < HeaderSize+size {
		return Frame{}, data, nil
	}
	frame, err = decode(Kind(data[0]), data[HeaderSize:HeaderSize+size])
	return frame, data[HeaderSize+size:], err
}

func decode(kind Kind, payload []byte) (Frame, error) {
	// No true offset comes near this bound, which keeps the sum of two from overflowing.
	number := func(at int) int64 { return int64(min(binary.BigEndian.Uint64(payload[at:]), math.MaxInt64/4)) }
	switch {
	case kind == Stdout || kind == Stderr:
		return Frame{Kind: kind, Data: payload}, nil
	case kind == Gap && len(payload) == gapSize:
		return Frame{Kind: kind, Gap: copywork.Gap{Bytes: number(0)}}, nil
	case kind == Input && len(payload) == inputSize:
		status := copywork.InputStatus{Offset: number(0), Limit: number(8), Closed: payload[16] != 0}
		return Frame{Kind: kind, Input: status}, nil
	}
	return Frame{}, ErrMalformed
}

// Decoder decodes frames that arrive in pieces of any size.
type Decoder struct {
	// partial is a copy of the start of a frame, whose rest is at the start of piece.
	partial []byte
	piece   []byte
}

// Feed adds a piece, which must stay unchanged until Next has returned a frame of kind 0.
func (d *Decoder) Feed(piece []byte) { d.piece = piece }

// Next returns the next frame, which is valid until the next call. Its Kind is 0 if Feed must be called first.
func (d *Decoder) Next() (Frame, error) {
	if len(d.partial) == 0 {
		frame, rest, err := Cut(d.piece)
		d.piece = rest
		if frame.Kind != 0 || err != nil {
			return frame, err
		}
	}
	added := min(len(d.piece), HeaderSize+MaxPayload-len(d.partial))
	d.partial = append(d.partial, d.piece[:added]...)
	frame, unused, err := Cut(d.partial)
	if frame.Kind == 0 {
		d.piece = nil
		return frame, err
	}
	d.piece = d.piece[added-len(unused):]
	d.partial = d.partial[:0]
	return frame, nil
}

// Close returns an error if the last piece ended inside a frame.
func (d *Decoder) Close() error {
	if len(d.partial) > 0 {
		return ErrMalformed
	}
	return nil
}
