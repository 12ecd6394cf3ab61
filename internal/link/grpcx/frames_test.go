package grpcx

import (
	"encoding/binary"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// encode returns a whole frame, whose payload is zeros.
func (h frameHeader) encode() []byte {
	wire := binary.BigEndian.AppendUint32(nil, uint32(h.size)<<8|uint32(h.kind))
	wire = append(wire, h.flags)
	wire = binary.BigEndian.AppendUint32(wire, h.stream)
	return append(wire, make([]byte, h.size)...)
}

func TestFramesAreFoundHoweverTheyAreCutUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := rapid.SliceOf(rapid.Custom(func(t *rapid.T) frameHeader {
			return frameHeader{
				size:   rapid.IntRange(0, 300).Draw(t, "size"),
				kind:   rapid.Byte().Draw(t, "kind"),
				flags:  rapid.Byte().Draw(t, "flags"),
				stream: rapid.Uint32Max(1<<31-1).Draw(t, "stream"),
			}
		})).Draw(t, "frames")
		wire := make([]byte, prefaceSize)
		for _, header := range sent {
			wire = append(wire, header.encode()...)
		}
		scanner := frameScanner{skip: prefaceSize}
		var found []frameHeader
		for len(wire) > 0 {
			n := rapid.IntRange(1, len(wire)).Draw(t, "cut")
			scanner.scan(wire[:n], func(header frameHeader) { found = append(found, header) })
			wire = wire[n:]
		}
		if !slices.Equal(found, sent) {
			t.Fatalf("found %v", found)
		}
	})
}
