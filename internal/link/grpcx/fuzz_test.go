package grpcx

import (
	"bytes"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"example.com/sluice/internal/link/linkpb"
)

// FuzzCodecs compares the two codecs that look at a message before it is decoded with the standard one.
func FuzzCodecs(f *testing.F) {
	for _, seed := range []string{"", "\x0a\x02ab", "\x0a\x82\x00ab", "\x0a\x05ab", "\x0a\x01a\x0a\x01b"} {
		f.Add([]byte(seed), uint8(1))
	}
	f.Add(bytes.Repeat([]byte("\x12\x00"), 5), uint8(3))
	f.Fuzz(func(t *testing.T, wire []byte, cut uint8) {
		at := min(int(cut), len(wire))
		split := mem.BufferSlice{mem.SliceBuffer(wire[:at]), mem.SliceBuffer(wire[at:])}
		checkDataCodec(t, split)
		checkFieldLimit(t, split)
	})
}

func checkDataCodec(t *testing.T, wire mem.BufferSlice) {
	var want linkpb.WriteRequest
	wantErr := proto.Unmarshal(wire.Materialize(), &want)
	received := Received{Message: &linkpb.WriteRequest{}}
	err := newDataCodec().Unmarshal(wire, &received)
	if (err == nil) != (wantErr == nil) {
		t.Fatalf("the fast path gave %v, and the standard codec %v", err, wantErr)
	}
	if err != nil {
		return
	}
	got, err := mem.ReadAll(received.Data(), mem.DefaultBufferPool())
	if err != nil || !bytes.Equal(got.Materialize(), want.GetData()) {
		t.Fatalf("the data is %q (%v), want %q", got.Materialize(), err, want.GetData())
	}
}

func checkFieldLimit(t *testing.T, wire mem.BufferSlice) {
	const maxFields = 4
	codec := fieldLimitCodec{newDataCodec(), FieldLimit{Max: maxFields, Depth: func(any) int { return 1 }}}
	var list linkpb.Sandboxes
	if codec.Unmarshal(wire, &list) == nil && len(list.GetSandboxes())+len(list.GetWorks()) > maxFields {
		t.Fatalf("more than %d entries were decoded: %v", maxFields, &list)
	}
}
