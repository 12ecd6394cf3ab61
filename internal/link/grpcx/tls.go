package grpcx

import (
	"context"
	"crypto/tls"
	"net"

	"google.golang.org/grpc/credentials"

	"example.com/sluice/internal/tlsbatch"
)

// batchingCreds is gRPC's TLS, for either end, over a connection that batches the records of a large write.
type batchingCreds struct {
	credentials.TransportCredentials
}

func newBatchingCreds(config *tls.Config) batchingCreds {
	return batchingCreds{TransportCredentials: credentials.NewTLS(config)}
}

func (c batchingCreds) Clone() credentials.TransportCredentials {
	return batchingCreds{TransportCredentials: c.TransportCredentials.Clone()}
}

func (c batchingCreds) ClientHandshake(
	ctx context.Context, authority string, raw net.Conn,
) (net.Conn, credentials.AuthInfo, error) {
	batching := &tlsbatch.Conn{Conn: raw}
	secure, info, err := c.TransportCredentials.ClientHandshake(ctx, authority, batching)
	return batching.Over(secure), info, err
}

func (c batchingCreds) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	batching := &tlsbatch.Conn{Conn: raw}
	secure, info, err := c.TransportCredentials.ServerHandshake(batching)
	return batching.Over(secure), info, err
}
