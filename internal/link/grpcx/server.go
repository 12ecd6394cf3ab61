package grpcx

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/experimental"
)

// ServerConfig is the policy of a [Server]. Every field is required.
type ServerConfig struct {
	TLS *tls.Config
	// Accepted is called with each new connection. The server accepts no further connection until Accepted returns.
	Accepted func(raw net.Conn) Handshake
	// HandshakeTimeout bounds the setup of a connection, including the time that it waits in [Handshake.Begin].
	HandshakeTimeout time.Duration
	FieldLimit       FieldLimit
}

// Handshake holds the policy's steps around the TLS handshake of one connection. The steps run in that connection's own
// goroutine, so they may block. An error from a step closes the connection.
type Handshake interface {
	// Begin returns the connection over which TLS is to run: the accepted connection, or a wrapper around it.
	Begin() (net.Conn, error)
	// Complete is called after TLS has succeeded, and returns the connection's meter. chains lead from the client's
	// certificate to each root under which it has verified. There are none if the client showed no certificate.
	Complete(chains [][]*x509.Certificate) (Meter, error)
	// Abort is called if Begin succeeded, and then TLS or Complete failed.
	Abort()
}

// Server is a gRPC server that reports the traffic of each connection to a [Meter]. Its streams accept [Data] and
// [Received]. Stop waits for the handlers to return.
type Server struct {
	*grpc.Server
	handshakes *handshakeTable
	stopping   atomic.Bool
}

// NewServer returns a server on which services can be registered. The options are added to the package's own.
func NewServer(config ServerConfig, options ...grpc.ServerOption) *Server {
	handshakes := &handshakeTable{create: config.Accepted}
	s := &Server{handshakes: handshakes}
	own := []grpc.ServerOption{
		grpc.Creds(serverCreds{TransportCredentials: newBatchingCreds(config.TLS), handshakes: handshakes}),
		grpc.ConnectionTimeout(config.HandshakeTimeout),
		grpc.InTapHandle(s.beginCall),
		grpc.StatsHandler(statsHandler{}),
		grpc.ForceServerCodecV2(fieldLimitCodec{CodecV2: newDataCodec(), limit: config.FieldLimit}),
		grpc.StaticStreamWindowSize(StreamWindow),
		grpc.StaticConnWindowSize(connWindow),
		// TLS has a read buffer already, and beginCall relies on gRPC having none.
		grpc.ReadBufferSize(0),
		grpc.WriteBufferSize(writeBufferSize),
		experimental.BufferPool(framePool{}),
		grpc.WaitForHandlers(true),
	}
	s.Server = grpc.NewServer(append(own, options...)...)
	return s
}

// Stop closes the listener and all connections, and waits for the handlers to return.
func (s *Server) Stop() {
	s.stopping.Store(true)
	s.Server.Stop()
}

// Serve serves the connections of listener until Stop is called.
func (s *Server) Serve(listener net.Listener) error {
	return s.Server.Serve(handshakeListener{Listener: listener, handshakes: s.handshakes})
}

// serverCreds runs a connection's [Handshake] around TLS, and hands gRPC a metered connection. Credentials are the only
// hook at which gRPC lets a server wrap the decrypted connection.
type serverCreds struct {
	credentials.TransportCredentials
	handshakes *handshakeTable
}

// authInfo carries a connection from serverCreds to each of its calls.
type authInfo struct {
	credentials.TLSInfo
	conn *MeteredConn
}

func (c serverCreds) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	handshake := c.handshakes.take(raw)
	transport, err := handshake.Begin()
	if err != nil {
		return nil, nil, err
	}
	secure, info, err := c.TransportCredentials.ServerHandshake(transport)
	if err != nil {
		handshake.Abort()
		return nil, nil, err
	}
	tlsInfo, _ := info.(credentials.TLSInfo)
	meter, err := handshake.Complete(tlsInfo.State.VerifiedChains)
	if err != nil {
		handshake.Abort()
		return nil, nil, err
	}
	conn := NewMeteredConn(secure, meter)
	return conn, authInfo{TLSInfo: tlsInfo, conn: conn}, nil
}

// verifiedLeaf returns the client's certificate, or nil if the client showed none.
func verifiedLeaf(info credentials.TLSInfo) *x509.Certificate {
	if len(info.State.VerifiedChains) == 0 {
		return nil
	}
	return info.State.VerifiedChains[0][0]
}
