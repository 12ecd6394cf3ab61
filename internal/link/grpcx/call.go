package grpcx

import (
	"context"
	"crypto/x509"
	"sync/atomic"

	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/tap"
)

// ClientCertificate returns the verified certificate of a call's client, or nil if the client showed none. ctx must
// belong to a call on a [Server].
func ClientCertificate(ctx context.Context) *x509.Certificate { return callOf(ctx).certificate }

// MeterOf returns the meter of a call's connection. ctx must belong to a call on a [Server].
func MeterOf(ctx context.Context) Meter { return callOf(ctx).conn.meter }

// call ties a gRPC call to its HTTP/2 stream.
type call struct {
	conn        *MeteredConn
	stream      uint32
	method      string
	certificate *x509.Certificate
	// repliedOrEnded is set by the call's first reply or by its end, whichever comes first. So a Send that outlives
	// the handler is not reported as a first reply.
	repliedOrEnded atomic.Bool
	// canceled says that the client has reset the stream.
	canceled       atomic.Bool
	serverStopping *atomic.Bool
}

type callKey struct{}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

// beginCall is the server's tap handle. It runs in the connection's reading goroutine, right after a stream's headers
// have been read. gRPC has no read buffer here, so that stream is the newest that the connection has seen.
func (s *Server) beginCall(ctx context.Context, info *tap.Info) (context.Context, error) {
	client, _ := peer.FromContext(ctx)
	auth := client.AuthInfo.(authInfo)
	begun := &call{
		conn:           auth.conn,
		stream:         auth.conn.lastOpened,
		method:         info.FullMethodName,
		certificate:    verifiedLeaf(auth.TLSInfo),
		serverStopping: &s.stopping,
	}
	auth.conn.addCall(begun)
	return context.WithValue(ctx, callKey{}, begun), nil
}

// statsHandler passes the events of each call to the call's connection and meter.
type statsHandler struct{}

func (statsHandler) HandleRPC(ctx context.Context, event stats.RPCStats) {
	c := callOf(ctx)
	switch event := event.(type) {
	case *stats.InPayload:
		c.conn.addBuffered(c.stream, -event.WireLength)
		c.conn.meter.MessageReceived(event.WireLength)
	case *stats.OutPayload:
		first := c.repliedOrEnded.CompareAndSwap(false, true)
		if first {
			c.conn.meter.FirstReplySent(c.method)
		}
	case *stats.End:
		replied := c.repliedOrEnded.Swap(true)
		c.conn.meter.CallEnded(c.method, replied, event.Error)
	}
}

func (statsHandler) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (statsHandler) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (statsHandler) HandleConn(context.Context, stats.ConnStats)                       {}
