package relay

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/grpcx"
	"example.com/sluice/internal/link/linkpb"
)

const (
	// dialTimeout bounds the time until a peer has said who it is.
	dialTimeout = 3 * time.Second
	// A connection that has been silent for pingAfter is pinged. gRPC allows no shorter time.
	pingAfter   = 10 * time.Second
	pingTimeout = 5 * time.Second
	// maxReplySize is several times what an agent may send, because a reply's texts grow when they are made printable.
	maxReplySize = 16 << 20
)

var errOtherReplica = errors.New("a different replica answers at its address")

// dial opens the connection's stream, and checks that the expected replica has answered.
func (c *conn) dial(root *x509.Certificate) *UnreachableError {
	timeout := time.AfterFunc(dialTimeout, c.cancel)
	var tcp tcpDialer
	err := c.openStream(root, &tcp)
	timedOut := !timeout.Stop()
	if err == nil && !timedOut {
		return nil
	}
	reason := "the handshake with it failed"
	switch tcpErr := tcp.lastError.Load(); {
	case timedOut:
		reason = fmt.Sprintf("it did not answer within %s", dialTimeout)
		err = errors.New(reason)
	case errors.Is(err, errOtherReplica):
		reason = err.Error()
	case tcpErr != nil:
		reason = describeTCPError(*tcpErr)
	}
	return &UnreachableError{Reason: reason, cause: err, at: time.Now()}
}

func (c *conn) openStream(root *x509.Certificate, tcp *tcpDialer) (err error) {
	config := &tls.Config{
		MinVersion:   tls.VersionTLS13,
		RootCAs:      x509.NewCertPool(),
		Certificates: []tls.Certificate{*c.certificate},
	}
	config.RootCAs.AddCert(root)
	tcp.address = c.peer.Address
	// With a dialer of its own, gRPC neither parses the address as a URL nor looks at HTTPS_PROXY.
	c.client, err = grpcx.NewClient("passthrough:///replica", config, idleTimeout,
		grpc.WithContextDialer(tcp.dial),
		grpc.WithAuthority(link.ServerName),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingAfter, Timeout: pingTimeout}),
	)
	if err != nil {
		return err
	}
	c.stream, err = linkpb.NewLinkServiceClient(c.client).Relay(c.ctx, grpc.MaxCallRecvMsgSize(maxReplySize))
	if err != nil {
		return err
	}
	first, err := c.stream.Recv()
	if err == nil && first.GetReplica() != c.peer.ID {
		return errOtherReplica
	}
	return err
}

// tcpDialer keeps its last error, of which gRPC passes on only the text.
type tcpDialer struct {
	address   string
	lastError atomic.Pointer[error]
}

func (d *tcpDialer) dial(ctx context.Context, _ string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", d.address)
	if err != nil {
		d.lastError.Store(&err)
	}
	return conn, err
}

// describeTCPError leaves out the address.
func describeTCPError(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "its name could not be resolved"
	}
	return "the connection failed"
}
