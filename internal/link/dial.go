package link

import (
	"crypto/tls"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/keepalive"

	"example.com/sluice/internal/link/grpcx"
)

// idleTimeout is how long a connection stays open without a call. Each open connection costs the hub memory and pings.
const idleTimeout = time.Minute

// Conn is a connection to the hub, as [Dial] returns it.
type Conn = grpc.ClientConn

// Dial returns a connection to the hub. It connects when it is first used, and reconnects by itself.
func Dial(address string, config *tls.Config) (*Conn, error) {
	options := []grpc.DialOption{
		grpc.WithAuthority(ServerName),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{
			Time:                Keepalive,
			Timeout:             Keepalive,
			PermitWithoutStream: true,
		}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{
				BaseDelay:  50 * time.Millisecond,
				Multiplier: 1.5,
				Jitter:     1,
				MaxDelay:   2 * time.Second,
			},
			MinConnectTimeout: 20 * time.Second,
		}),
	}
	if proxy := Proxy(address); proxy != nil {
		options = append(options, withProxy(proxy, address))
	}
	// With "passthrough", each dial resolves the name anew, or leaves that to the proxy. So a hub that has moved is
	// found again.
	return grpcx.NewClient("passthrough:///"+address, config, idleTimeout, options...)
}
