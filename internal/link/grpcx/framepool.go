package grpcx

import (
	"sync"

	"google.golang.org/grpc/mem"
)

// maxFrameSize is the most data that gRPC puts into one HTTP/2 frame.
const maxFrameSize = 16 << 10

var frameBuffers = sync.Pool{New: func() any { return new(make([]byte, maxFrameSize)) }}

// framePool is the pool into whose buffers gRPC reads each frame. gRPC's own pool would clear every buffer just before
// it is overwritten, so framePool leaves only the buffers for other sizes than a full frame to that pool.
type framePool struct{}

func (framePool) Get(length int) *[]byte {
	if length != maxFrameSize {
		return mem.DefaultBufferPool().Get(length)
	}
	buffer := frameBuffers.Get().(*[]byte)
	*buffer = (*buffer)[:length]
	return buffer
}

func (framePool) Put(buffer *[]byte) {
	if len(*buffer) != maxFrameSize {
		mem.DefaultBufferPool().Put(buffer)
		return
	}
	frameBuffers.Put(buffer)
}
