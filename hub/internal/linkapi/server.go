// Package linkapi is the hub's end of the link. It authenticates each call,
// decodes it, and hands it to the fleet or the broker.
package linkapi

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"path"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
)

// Options is what the link is served from.
type Options struct {
	Broker *broker.Broker
	Fleet  *fleet.Fleet
	// Roots verifies providers, and Certificate supplies the hub's own.
	Roots       *x509.CertPool
	Certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	// CertificateTTL is the life of a provider's certificate.
	CertificateTTL time.Duration
	Version        string
	Log            *zap.Logger
	Monitor        *monitor.Monitor
}

type service struct {
	linkpb.UnimplementedLinkServiceServer
	Options
	enrolling chan struct{}
	issued    issued
}

const (
	maxMessage = 2 << 20
	maxHeaders = 4 << 10
	maxStreams = 1024
)

// Server serves the link.
type Server struct {
	*grpc.Server
	slots *acceptedSlots
}

// Serve serves the connections of listener, within the budget of descriptors, until Stop.
func (s *Server) Serve(listener net.Listener) error {
	return s.Server.Serve(budgetListener{listener, s.slots})
}

// NewServer returns a server that is ready to Serve.
func NewServer(opts Options) *Server {
	s := &service{Options: opts, enrolling: make(chan struct{}, maxEnrolling)}
	// A certificate that is shown must verify. Without one, authenticate lets
	// only Enroll through.
	creds := newDoor(s, link.TLS(&tls.Config{
		MinVersion: tls.VersionTLS13, GetCertificate: opts.Certificate, ClientCAs: opts.Roots, ClientAuth: tls.VerifyClientCertIfGiven,
		SessionTicketsDisabled: true, // no agent resumes, since each handshake must show the current certificate
	}))
	server := grpc.NewServer(
		grpc.Creds(creds),
		grpc.InTapHandle(beginCall), grpc.StatsHandler(meter{}), grpc.ForceServerCodecV2(link.HubCodec),
		grpc.UnaryInterceptor(s.interceptCall), grpc.StreamInterceptor(s.interceptStream),
		grpc.ConnectionTimeout(2*queueTime),
		// Connections retire in time for new calls to show the renewed certificate. The hub
		// pings only if the agent's ping is late.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: link.Keepalive * 4 / 3, Timeout: link.Keepalive, MaxConnectionAge: opts.CertificateTTL / 6}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: link.Keepalive / 3, PermitWithoutStream: true}),
		grpc.StaticStreamWindowSize(link.StreamWindow), grpc.StaticConnWindowSize(link.ConnWindow),
		// TLS has a read buffer already, and beginCall relies on there being no other.
		grpc.ReadBufferSize(0), grpc.WriteBufferSize(link.BufferSize), grpc.MaxHeaderListSize(maxHeaders),
		grpc.MaxRecvMsgSize(maxMessage), grpc.MaxConcurrentStreams(maxStreams), grpc.WaitForHandlers(true),
	)
	linkpb.RegisterLinkServiceServer(server, s)
	return &Server{server, &creds.slots}
}

type providerKey struct{}

// providerOf returns the caller's name, which the interceptors have proved.
func providerOf(ctx context.Context) string {
	name, _ := ctx.Value(providerKey{}).(string)
	return name
}

var (
	errNoCertificate      = copywork.Errorf(copywork.Unauthenticated, "this call needs a client certificate").WithRemedy("Enroll first.")
	errCertificateExpired = copywork.Errorf(copywork.Unauthenticated, "the client certificate has expired")
)

// authenticate returns a context that names the provider, and ends when its
// certificate or its identity does.
func (s *service) authenticate(ctx context.Context) (context.Context, context.CancelFunc, error) {
	cert := leafOf(callOf(ctx).TLSInfo)
	if cert == nil {
		return nil, nil, s.refuse(ctx, "", errNoCertificate)
	}
	name, admitted, end, err := s.Fleet.Admit(ctx, cert)
	if err != nil {
		return nil, nil, s.refuse(ctx, name, broker.RetryAfterHubFailure(err))
	}
	admitted = budget.WithOwner(admitted, "the provider "+name)
	ctx, cancel := context.WithDeadlineCause(context.WithValue(admitted, providerKey{}, name), cert.NotAfter, errCertificateExpired)
	return ctx, func() { cancel(); end() }, nil
}

// refuse records that a call is turned down, and returns why.
func (s *service) refuse(ctx context.Context, provider string, why error) error {
	method, _ := grpc.Method(ctx)
	s.Monitor.Refused(monitor.Link, why, zap.String("route", path.Base(method)), monitor.Text("provider", provider), zap.String("from", addressOf(ctx)))
	return why
}

// addressOf returns the caller's host, as the hub sees it.
func addressOf(ctx context.Context) (host string) {
	if p, ok := peer.FromContext(ctx); ok {
		host, _, _ = net.SplitHostPort(p.Addr.String())
	}
	return host
}

func (s *service) interceptCall(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if info.FullMethod != linkpb.LinkService_Enroll_FullMethodName {
		authenticated, cancel, err := s.authenticate(ctx)
		if err != nil {
			return nil, link.ToStatus(err)
		}
		defer cancel()
		ctx = authenticated
	}
	reply, err := handler(ctx, req)
	return reply, link.ToStatus(err)
}

type authenticatedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s authenticatedStream) Context() context.Context { return s.ctx }

func (s authenticatedStream) RecvMsg(m any) error {
	err := s.ServerStream.RecvMsg(m)
	if req, ok := m.(*linkpb.ReadRequest); ok && err == nil {
		var end func()
		if end, err = callOf(s.ctx).conn.account.beginRead(req.GetWork()); err == nil {
			context.AfterFunc(s.ctx, end)
		}
	}
	return err
}

func (s *service) interceptStream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if info.FullMethod == linkpb.LinkService_Pull_FullMethodName {
		defer callOf(stream.Context()).conn.account.charge(linkCost)
	}
	link.TellTime(stream.Context())
	ctx, cancel, err := s.authenticate(stream.Context())
	if err != nil {
		return link.ToStatus(err)
	}
	defer cancel()
	return link.ToStatus(handler(srv, authenticatedStream{stream, ctx}))
}

// until runs serve, but returns as soon as ctx ends. Only returning from a handler
// frees a goroutine that waits in its stream's Send or Recv.
func until(ctx context.Context, serve func() error) error {
	done := make(chan error, 1)
	go func() { done <- serve() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *service) Report(ctx context.Context, req *linkpb.ReportRequest) (*linkpb.ReportResponse, error) {
	report, err := link.DecodeReport(req)
	if err != nil {
		// The work still has to end, or its caller would wait for the timeout.
		report = link.Report{Receipt: copywork.Receipt{ID: req.GetWork()}}
		report.Receipt.End(copywork.Errorf(copywork.OutcomeUnknown, "%v", err))
	}
	return &linkpb.ReportResponse{}, s.Broker.Report(ctx, providerOf(ctx), report)
}
