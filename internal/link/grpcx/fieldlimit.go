package grpcx

import (
	"errors"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
)

// FieldLimit bounds the lists in a request before the request is decoded. A limit on its size is not enough, because
// an empty entry of a list takes two bytes on the wire and about a hundred in memory.
type FieldLimit struct {
	// Max is how many fields a request may have. Each entry of a list is a field.
	Max int
	// Depth returns how many levels of a request are counted: 1 for its own fields, 2 for the fields of its
	// submessages as well, and 0 for a request that has no list. It is given the message that is to be filled in.
	Depth func(request any) int
}

var errTooManyFields = errors.New("the message has too many fields")

// fieldLimitCodec enforces a [FieldLimit] in front of another codec.
type fieldLimitCodec struct {
	encoding.CodecV2
	limit FieldLimit
}

func (c fieldLimitCodec) Unmarshal(wire mem.BufferSlice, into any) error {
	const minFieldSize = 2
	depth := c.limit.Depth(into)
	mayExceed := depth > 0 && wire.Len() > minFieldSize*c.limit.Max
	if mayExceed && c.countFields(wire.Materialize(), depth) > c.limit.Max {
		return errTooManyFields
	}
	return c.CodecV2.Unmarshal(wire, into)
}

// countFields stops once it is past the limit. It also stops at a malformed field, where decoding will stop too.
func (c fieldLimitCodec) countFields(message []byte, depth int) int {
	count := 0
	for count <= c.limit.Max {
		_, wireType, tagSize := protowire.ConsumeTag(message)
		_, _, fieldSize := protowire.ConsumeField(message)
		if fieldSize < 0 {
			break
		}
		count++
		if wireType == protowire.BytesType && depth > 1 {
			submessage, _ := protowire.ConsumeBytes(message[tagSize:])
			count += c.countFields(submessage, depth-1)
		}
		message = message[fieldSize:]
	}
	return count
}
