package grpcx

import (
	"bytes"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
)

// A peer with the standard codec must see no difference, in either direction.
func TestTheShortCutIsPlainProtobuf(t *testing.T) {
	codec := newDataCodec()
	for _, size := range []int{0, 1, 127, 128, 16 << 10, blob.ChunkSize} {
		data := []byte(testkit.NoiseString(1, size))
		quick, err := codec.Marshal(Data(data))
		testkit.Must(t, err)
		for _, message := range []proto.Message{
			&linkpb.ReadResponse{Message: &linkpb.ReadResponse_Data{Data: data}},
			&linkpb.WriteRequest{Message: &linkpb.WriteRequest_Data{Data: data}},
		} {
			plain, err := proto.Marshal(message)
			if err != nil || !bytes.Equal(quick.Materialize(), plain) {
				t.Fatalf("%d bytes are not encoded as a %T: %v", size, message, err)
			}
			var received Received
			split := mem.BufferSlice{mem.SliceBuffer(plain[:1]), mem.SliceBuffer(plain[1:])}
			testkit.Must(t, codec.Unmarshal(split, &received))
			got := make([]byte, received.Data().Remaining())
			_, _ = received.Data().Read(got)
			if !bytes.Equal(got, data) {
				t.Fatalf("%d bytes came back as %d", size, len(got))
			}
		}
	}
}

func TestAnyOtherMessageTakesTheLongWay(t *testing.T) {
	const unknownField = "\x78\x01"
	codec := newDataCodec()
	for wire, want := range map[string]string{"": "", "\x0a\x02ab" + unknownField: "ab", "\x1a\x00": ""} {
		var message linkpb.ReadResponse
		received := Received{Message: &message}
		err := codec.Unmarshal(mem.BufferSlice{mem.SliceBuffer(wire)}, &received)
		if err != nil || received.data != nil || received.Data().Remaining() != len(want) {
			t.Errorf("%q gave %v, %v", wire, &message, err)
		}
	}
	truncated := mem.BufferSlice{mem.SliceBuffer("\x0a\x05ab")}
	if codec.Unmarshal(truncated, &Received{Message: &linkpb.ReadResponse{}}) == nil {
		t.Error("a message that is cut short was taken")
	}
}
