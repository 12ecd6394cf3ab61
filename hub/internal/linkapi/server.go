// Package linkapi is the hub's end of the link. It authenticates each call, decodes it, and hands it to the fleet or
// the broker. Start reading at [NewServer]. The handlers are in enroll.go, pull.go, blobs.go and report.go,
// and relay.go has the one call that other replicas make.
//
// The package also limits what a peer can make the hub spend, because anyone can reach the port, and a provider that
// runs inside a VM is as hostile as its guest. A new connection goes through these steps (handshake.go):
//
//  1. It takes a slot in the hub's budget of descriptors.
//  2. It waits for a place among the unauthenticated connections (preauth.go).
//  3. It does its TLS handshake, of which only a few compute at once.
//  4. From then on its traffic is charged (meter.go) to an account (account.go). That is its provider's account or,
//     if it belongs to no provider, the account of the address that it comes from. A replica has no account.
//
// This package decides the limits. Package grpcx makes gRPC report what the limits need to know.
package linkapi

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/grpcx"
	"example.com/sluice/internal/link/linkpb"
)

// Options holds what the server needs from the rest of the hub.
type Options struct {
	Broker  *broker.Broker
	Fleet   *fleet.Fleet
	Cluster cluster.Cluster
	// Roots verifies the certificates of providers and replicas.
	Roots *x509.CertPool
	// Certificate supplies the hub's own certificate.
	Certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	// CertificateTTL is how long a provider's certificate is valid.
	CertificateTTL time.Duration
	Version        string
	Log            *zap.Logger
	Monitor        *monitor.Monitor
}

const (
	maxMessageSize = 2 << 20
	maxHeaderSize  = 4 << 10
	// maxStreams is how many calls one connection may have open.
	maxStreams = 1024
	// maxFields is well above the 1,000 skips that a report can list, and the 1,000 sandboxes of one answer.
	maxFields = 4096
)

// service implements the calls of the link.
type service struct {
	linkpb.UnimplementedLinkServiceServer
	Options
	// enrolling is a semaphore. It holds a value for each certificate that is being signed and stored.
	enrolling chan struct{}
	issuance  issuanceLimiter
}

// Server serves the link, from Serve until Stop.
type Server = grpcx.Server

// NewServer returns a server that is ready to Serve.
func NewServer(opts Options) *Server {
	s := &service{Options: opts, enrolling: make(chan struct{}, maxEnrolling)}
	config := grpcx.ServerConfig{
		TLS: &tls.Config{
			MinVersion:     tls.VersionTLS13,
			GetCertificate: opts.Certificate,
			// A client certificate must verify if one is shown. Without one, the interceptors allow only Enroll.
			ClientAuth: tls.VerifyClientCertIfGiven,
			ClientCAs:  opts.Roots,
			// No agent resumes a session, because each handshake must show the agent's current certificate.
			SessionTicketsDisabled: true,
		},
		Accepted:         newConnLimiter(opts).accepted,
		HandshakeTimeout: 2 * queueTimeout,
		FieldLimit:       grpcx.FieldLimit{Max: maxFields, Depth: listDepth},
	}
	server := grpcx.NewServer(config,
		grpc.UnaryInterceptor(s.interceptUnary),
		grpc.StreamInterceptor(s.interceptStream),
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time:    pingAfter,
			Timeout: pingTimeout,
			// A connection is replaced early enough for new calls to show the renewed certificate.
			MaxConnectionAge: opts.CertificateTTL / 6,
		}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{
			MinTime:             link.Keepalive / 3,
			PermitWithoutStream: true,
		}),
		grpc.MaxHeaderListSize(maxHeaderSize),
		grpc.MaxRecvMsgSize(maxMessageSize),
		grpc.MaxConcurrentStreams(maxStreams),
	)
	linkpb.RegisterLinkServiceServer(server, s)
	return server
}

// listDepth returns how deep a list lies in a request, or 0 if the request has no list. See [grpcx.FieldLimit].
func listDepth(request any) int {
	switch request.(type) {
	case *linkpb.ReportRequest:
		return 1
	case *linkpb.PullRequest:
		return 2
	}
	return 0
}

// runUntilDone runs serve in a goroutine, and returns when serve does or as soon as ctx ends. A handler needs this
// because a goroutine that is blocked in a stream's Send or Recv is freed only when the handler returns.
func runUntilDone(ctx context.Context, serve func() error) error {
	done := make(chan error, 1)
	go func() { done <- serve() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
