package grpcx

import (
	"crypto/tls"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/experimental"
)

// The flow-control windows and the buffer size that both ends use.
const (
	// StreamWindow bounds the bytes that one blob has in flight.
	StreamWindow = 4 << 20
	// connWindow lets several blobs fill their windows at once.
	connWindow = 4 * StreamWindow
	// writeBufferSize is the size of gRPC's write buffer, which a connection holds only while it writes.
	writeBufferSize = 256 << 10
)

// NewClient returns a client whose streams accept [Data] and [Received]. The client closes its connection after
// idleTimeout without a call, and dials again for the next call. The options are added to the package's own.
func NewClient(
	target string, config *tls.Config, idleTimeout time.Duration, options ...grpc.DialOption,
) (*grpc.ClientConn, error) {
	own := []grpc.DialOption{
		grpc.WithTransportCredentials(newBatchingCreds(config)),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(newDataCodec())),
		grpc.WithStaticStreamWindowSize(StreamWindow),
		grpc.WithStaticConnWindowSize(connWindow),
		grpc.WithReadBufferSize(0), // TLS has a read buffer already
		grpc.WithWriteBufferSize(writeBufferSize),
		experimental.WithBufferPool(framePool{}),
		grpc.WithIdleTimeout(idleTimeout),
	}
	return grpc.NewClient(target, append(own, options...)...)
}

// ReconnectNow makes a client that is waiting between two attempts to connect try again at once. An idle client stays
// idle.
func ReconnectNow(client *grpc.ClientConn) {
	// ResetConnectBackoff reads the client's map of addresses without its lock, and a client that is starting to connect
	// writes that map. A client that has failed to connect writes it only if DNS gives other addresses or it goes idle.
	if client.GetState() == connectivity.TransientFailure {
		client.ResetConnectBackoff()
	}
}
