package streams

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"reflect"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

func TestFramesAreDecodedFromPiecesOfAnySize(t *testing.T) {
	random := rand.New(testkit.Noise(1))
	var encoded []byte
	for i := range 200 {
		for _, frame := range []Frame{
			{Kind: Stdout + Kind(i%2), Data: []byte(testkit.NoiseString(byte(i), 1+random.IntN(MaxPayload>>random.IntN(15))))},
			{Kind: Gap, Gap: copywork.Gap{Bytes: int64(i)}},
			{Kind: Input, Input: copywork.InputStatus{Offset: int64(i), Limit: int64(2 * i), Closed: i%2 == 0}},
		} {
			encoded = frame.Append(encoded)
		}
	}
	var decoder Decoder
	var again []byte
	for rest := encoded; len(rest) > 0; {
		piece := bytes.Clone(rest[:min(len(rest), 1+random.IntN(1<<random.IntN(18)))])
		rest = rest[len(piece):]
		decoder.Feed(piece)
		for {
			frame, err := decoder.Next()
			testkit.Must(t, err)
			if frame.Kind == 0 {
				break
			}
			again = frame.Append(again)
		}
		clear(piece)
	}
	testkit.Must(t, decoder.Close())
	if !bytes.Equal(again, encoded) {
		t.Error("the decoded frames differ from those that were encoded")
	}
}

func TestAMalformedFrameIsRefused(t *testing.T) {
	for _, data := range []string{"\x00\x00\x00\x01a", "\x05\x00\x00\x01a", "\x01\x00\x00\x00", "\x01\x00\x80\x01", "\x03\x00\x00\x01a", "\x04\x00\x00\x01a"} {
		if _, _, err := Cut([]byte(data)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%q gives %v", data, err)
		}
	}
}

// The hub keeps a process's output across an upgrade. This sample is never changed.
func TestAStoredOutputWithAGapOpens(t *testing.T) {
	rest := []byte("\x03\x00\x00\x08\x00\x00\x00\x01\x00\x00\x00\x02" + "\x01\x00\x00\x03out" + "\x02\x00\x00\x03err")
	var got []Frame
	for range 3 {
		frame, after, err := Cut(rest)
		testkit.Must(t, err)
		got = append(got, frame)
		rest = after
	}
	want := []Frame{
		{Kind: Gap, Gap: copywork.Gap{Bytes: 1<<32 + 2}},
		{Kind: Stdout, Data: []byte("out")},
		{Kind: Stderr, Data: []byte("err")},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the frames are %+v", got)
	}
}
