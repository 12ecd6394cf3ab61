package linkapi

import (
	"context"
	"net"
	"path"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/grpcx"
	"example.com/sluice/internal/link/linkpb"
)

var (
	errNoCertificate = copywork.Errorf(copywork.Unauthenticated, "this call needs a client certificate").
				WithRemedy("Enroll first.")

	errCertificateExpired = copywork.Errorf(copywork.Unauthenticated, "the client certificate has expired")
)

// interceptUnary authenticates every unary call except Enroll, and turns errors into gRPC statuses.
func (s *service) interceptUnary(
	ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler,
) (any, error) {
	if isReplica(ctx) {
		return nil, link.ToStatus(s.refuse(ctx, "", errOnlyRelay))
	}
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

// interceptStream authenticates every streaming call, and turns errors into gRPC statuses.
func (s *service) interceptStream(
	srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler,
) error {
	if info.FullMethod == linkpb.LinkService_Relay_FullMethodName {
		return link.ToStatus(handler(srv, stream)) // Relay authenticates its own caller.
	}
	if isReplica(stream.Context()) {
		return link.ToStatus(s.refuse(stream.Context(), "", errOnlyRelay))
	}
	if info.FullMethod == linkpb.LinkService_Pull_FullMethodName {
		// This call does not wait for its cost. The peer's next frames do.
		defer accountOf(stream.Context()).charge(controlStreamCost)
	}
	link.SetTimeTrailer(stream.Context())
	ctx, cancel, err := s.authenticate(stream.Context())
	if err != nil {
		return link.ToStatus(err)
	}
	defer cancel()
	return link.ToStatus(handler(srv, authenticatedStream{ServerStream: stream, ctx: ctx}))
}

// authenticatedStream is a stream whose context comes from authenticate.
type authenticatedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s authenticatedStream) Context() context.Context { return s.ctx }

// RecvMsg also counts a Read call as a reader of its work, until the call ends.
func (s authenticatedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	req, ok := message.(*linkpb.ReadRequest)
	if !ok {
		return nil
	}
	endRead, err := accountOf(s.ctx).beginRead(req.GetWork())
	if err != nil {
		return err
	}
	context.AfterFunc(s.ctx, endRead)
	return nil
}

type providerKey struct{}

// authenticate returns a context that names the calling provider. The context ends when the provider's certificate
// expires, or when the provider is revoked, removed or replaced.
func (s *service) authenticate(ctx context.Context) (context.Context, context.CancelFunc, error) {
	cert := grpcx.ClientCertificate(ctx)
	if cert == nil {
		return nil, nil, s.refuse(ctx, "", errNoCertificate)
	}
	name, session, endSession, err := s.Fleet.Authenticate(ctx, cert)
	if err != nil {
		return nil, nil, s.refuse(ctx, name, broker.RetryAfterHubFailure(err))
	}
	session = budget.WithOwner(session, "the provider "+name)
	session = context.WithValue(session, providerKey{}, name)
	session, cancel := context.WithDeadlineCause(session, cert.NotAfter, errCertificateExpired)
	return session, func() {
		cancel()
		endSession()
	}, nil
}

// providerOf returns the name of the provider that authenticate found.
func providerOf(ctx context.Context) string {
	name, _ := ctx.Value(providerKey{}).(string)
	return name
}

// addressOf returns the caller's address as the hub sees it, without the port.
func addressOf(ctx context.Context) (host string) {
	if p, ok := peer.FromContext(ctx); ok {
		host, _, _ = net.SplitHostPort(p.Addr.String())
	}
	return host
}

// withActor returns a context whose audit records have the caller's address.
func withActor(ctx context.Context) context.Context {
	return audit.WithActor(ctx, audit.Actor{From: addressOf(ctx)})
}

// refuse records that a call is refused, and returns reason.
func (s *service) refuse(ctx context.Context, provider string, reason error) error {
	method, _ := grpc.Method(ctx)
	s.Monitor.Refused(withActor(ctx), monitor.Refusal{
		Port:     monitor.Link,
		Route:    path.Base(method),
		Why:      reason,
		Provider: provider,
	})
	return reason
}
