package grpcx

import (
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"example.com/sluice/internal/blob"
)

// dataField is the number of the field that holds a blob's bytes, in both a ReadResponse and a WriteRequest.
const dataField = 1

// Data can be passed to SendMsg in place of a ReadResponse or a WriteRequest that holds these bytes. It may have at
// most [blob.ChunkSize] bytes. They are copied before SendMsg returns.
type Data []byte

// DataMessage is a message that can hold a blob's bytes: a ReadResponse or a WriteRequest.
type DataMessage interface {
	proto.Message
	GetData() []byte
}

// DataReader reads the bytes of one message straight from gRPC's buffers. Reading it to its end, or closing it, frees
// those buffers.
type DataReader = mem.Reader

// Received can be passed to RecvMsg in place of a ReadResponse or a WriteRequest.
type Received struct {
	// Message is filled in unless the message holds nothing but a blob's bytes. Get those from [Received.Data].
	Message DataMessage
	data    *DataReader
}

// Data returns the blob's bytes that the message held. The reader is empty if the message held none.
func (r Received) Data() *DataReader {
	if r.data == nil {
		return mem.BufferSlice{mem.SliceBuffer(r.Message.GetData())}.Reader()
	}
	return r.data
}

// dataCodec is the protobuf codec with a fast path for [Data] and [Received]. The bytes on the wire are the same.
// The standard codec would clear two buffers for each message, and copy the message twice more.
type dataCodec struct{ encoding.CodecV2 }

func newDataCodec() dataCodec {
	return dataCodec{CodecV2: encoding.GetCodecV2(grpcproto.Name)}
}

func (c dataCodec) Marshal(value any) (mem.BufferSlice, error) {
	data, ok := value.(Data)
	if !ok {
		return c.marshalMessage(value)
	}
	header := protowire.AppendTag(nil, dataField, protowire.BytesType)
	header = protowire.AppendVarint(header, uint64(len(data)))
	return mem.BufferSlice{mem.SliceBuffer(header), mem.Copy(data, chunkPool{})}, nil
}

func (c dataCodec) Unmarshal(wire mem.BufferSlice, into any) error {
	received, ok := into.(*Received)
	if !ok {
		return c.unmarshalMessage(wire, into)
	}
	headerSize, ok := dataHeaderSize(wire)
	if !ok {
		return c.CodecV2.Unmarshal(wire, received.Message)
	}
	received.data = wire.Reader()
	_, err := received.data.Discard(headerSize)
	return err
}

// dataHeaderSize returns the size of the tag and the length that precede a blob's bytes. It returns false unless the
// data field is the whole message.
func dataHeaderSize(wire mem.BufferSlice) (size int, ok bool) {
	var buffer [8]byte
	start := buffer[:wire.CopyTo(buffer[:])]
	field, wireType, tagSize := protowire.ConsumeTag(start)
	if field != dataField || wireType != protowire.BytesType {
		return 0, false
	}
	length, lengthSize := protowire.ConsumeVarint(start[tagSize:])
	if lengthSize <= 0 {
		return 0, false
	}
	size = tagSize + lengthSize
	return size, length == uint64(wire.Len()-size)
}

// chunkPool lends the buffers of package blob to gRPC. A small message gets a buffer of its own size instead, so that
// many small messages that wait for a slow peer do not hold a whole chunk each.
type chunkPool struct{}

func (chunkPool) Get(length int) *[]byte {
	if length < blob.ChunkSize/4 {
		return new(make([]byte, length))
	}
	return new(blob.GetChunk()[:length])
}

func (chunkPool) Put(buffer *[]byte) {
	if cap(*buffer) == blob.ChunkSize {
		blob.PutChunk((*[blob.ChunkSize]byte)((*buffer)[:blob.ChunkSize]))
	}
}
