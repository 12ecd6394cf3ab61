package link

import (
	"context"
	"crypto/tls"
	"net"

	"google.golang.org/grpc/credentials"

	"example.com/sluice/internal/tlsbatch"
)

// TLS returns gRPC's TLS for either end, over a connection that batches its records.
func TLS(config *tls.Config) credentials.TransportCredentials {
	return hosed{credentials.NewTLS(config)}
}

type hosed struct {
	credentials.TransportCredentials
}

func (h hosed) Clone() credentials.TransportCredentials { return hosed{h.TransportCredentials.Clone()} }

func (h hosed) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	under := &tlsbatch.Conn{Conn: raw}
	secure, info, err := h.TransportCredentials.ClientHandshake(ctx, authority, under)
	return under.Over(secure), info, err
}

func (h hosed) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	under := &tlsbatch.Conn{Conn: raw}
	secure, info, err := h.TransportCredentials.ServerHandshake(under)
	return under.Over(secure), info, err
}
