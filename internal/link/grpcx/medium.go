package grpcx

import (
	"sync"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"example.com/sluice/internal/live"
)

// For a message of more than 32 KiB, gRPC's own pool clears a buffer of 1 MiB. That is several times the work of
// sending a piece of a live call, so messages of that size get a pool that clears nothing.
const (
	minMedium = 32 << 10
	maxMedium = live.MaxData + 32<<10
)

func isMedium(size int) bool { return minMedium < size && size <= maxMedium }

var mediumBuffers = sync.Pool{New: func() any { return new(make([]byte, maxMedium)) }}

// mediumPool implements [mem.BufferPool] for the sizes that isMedium accepts.
type mediumPool struct{}

func (mediumPool) Get(length int) *[]byte {
	buffer := mediumBuffers.Get().(*[]byte)
	*buffer = (*buffer)[:length]
	return buffer
}

func (mediumPool) Put(buffer *[]byte) { mediumBuffers.Put(buffer) }

func (c dataCodec) marshalMessage(value any) (mem.BufferSlice, error) {
	message, ok := value.(proto.Message)
	if !ok || !isMedium(proto.Size(message)) {
		return c.CodecV2.Marshal(value)
	}
	buffer := mediumPool{}.Get(0)
	var err error
	*buffer, err = proto.MarshalOptions{}.MarshalAppend(*buffer, message)
	return mem.BufferSlice{mem.NewBuffer(buffer, mediumPool{})}, err
}

func (c dataCodec) unmarshalMessage(wire mem.BufferSlice, into any) error {
	if !isMedium(wire.Len()) {
		return c.CodecV2.Unmarshal(wire, into)
	}
	whole := wire.MaterializeToBuffer(mediumPool{})
	defer whole.Free()
	return c.CodecV2.Unmarshal(mem.BufferSlice{whole}, into)
}
