package streams

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"example.com/sluice/copywork"
)

// FuzzDecoder checks that a Decoder finds the frames that a plain split finds, however the bytes arrive.
func FuzzDecoder(f *testing.F) {
	stream := Frame{Kind: Stdout, Data: []byte("out")}.Append(nil)
	stream = Frame{Kind: Gap, Gap: copywork.Gap{Bytes: 7}}.Append(stream)
	stream = Frame{Kind: Input, Input: copywork.InputStatus{Offset: 1, Limit: 2, Closed: true}}.Append(stream)
	stream = Frame{Kind: Stderr, Data: []byte("err")}.Append(stream)
	f.Add(stream, uint16(0))
	f.Add(stream, uint16(8))
	f.Add(stream[:len(stream)-1], uint16(100))
	f.Add(Frame{Kind: Gap, Gap: copywork.Gap{Bytes: -1}}.Append(nil), uint16(2))
	f.Add([]byte("\x03\x00\x00\x01x"), uint16(2))
	f.Fuzz(func(t *testing.T, data []byte, pieceSize uint16) {
		want, wellFormed := splitPlainly(data)
		got, err := decodeInPieces(data, int(pieceSize)+1)
		if len(got) != len(want) || wellFormed != (err == nil) {
			t.Fatalf("got %d frames and the error %v, want %d frames", len(got), err, len(want))
		}
		for i, frame := range got {
			encoded := frame.Append(nil)
			// Only a number may be changed by decoding, which bounds it.
			if frame.Kind != Kind(want[i][0]) || frame.Kind <= Stderr && !bytes.Equal(encoded, want[i]) {
				t.Fatalf("%q became %+v", want[i], frame)
			}
			for _, n := range []int64{frame.Size(), frame.Input.Offset, frame.Input.Limit} {
				if n < 0 || n+n < 0 {
					t.Fatalf("%+v has a number that is negative, or that overflows in a sum", frame)
				}
			}
			if again, _, err := Cut(encoded); err != nil || !reflect.DeepEqual(again, frame) {
				t.Fatalf("%+v became %+v: %v", frame, again, err)
			}
		}
	})
}

func decodeInPieces(data []byte, pieceSize int) (frames []Frame, err error) {
	var decoder Decoder
	for piece := range slices.Chunk(data, pieceSize) {
		decoder.Feed(piece)
		for {
			frame, err := decoder.Next()
			if err != nil {
				return frames, err
			}
			if frame.Kind == 0 {
				break
			}
			frame.Data = bytes.Clone(frame.Data)
			frames = append(frames, frame)
		}
	}
	return frames, decoder.Close()
}

// splitPlainly returns the encoded frames that come before the first malformed one.
func splitPlainly(data []byte) (frames [][]byte, wellFormed bool) {
	for len(data) >= 4 {
		kind := data[0]
		size := int(data[1])<<16 | int(data[2])<<8 | int(data[3])
		isOutput := (kind == 1 || kind == 2) && size > 0 && size <= 32<<10
		isValid := isOutput || kind == 3 && size == 8 || kind == 4 && size == 17
		if !isValid || len(data) < 4+size {
			break
		}
		frames = append(frames, data[:4+size])
		data = data[4+size:]
	}
	return frames, len(data) == 0
}
