package linkapi

import (
	"context"

	"google.golang.org/grpc/peer"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/ca"
	"example.com/sluice/internal/link/grpcx"
	"example.com/sluice/internal/link/linkpb"
)

var (
	errNotAReplica = copywork.Errorf(copywork.Forbidden, "only a replica of this hub may relay calls")
	errOnlyRelay   = copywork.Errorf(copywork.Forbidden, "a replica's certificate is good only for relaying calls")
)

// Relay serves the live calls of another replica, until that replica leaves or its certificate expires.
func (s *service) Relay(stream linkpb.LinkService_RelayServer) error {
	ctx := stream.Context()
	cert := grpcx.ClientCertificate(ctx)
	switch {
	case cert == nil:
		return s.refuse(ctx, "", errNoCertificate)
	case !isReplica(ctx):
		return s.refuse(ctx, ca.ProviderName(cert), errNotAReplica)
	}
	ctx, cancel := context.WithDeadlineCause(ctx, cert.NotAfter, errCertificateExpired)
	defer cancel()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return runUntilDone(ctx, func() error { return s.Cluster.ServeRelay(stream) })
}

// localAddressOf returns the address and port of this process at which a call has arrived. Behind a load balancer, that
// is an address of this replica alone.
func localAddressOf(ctx context.Context) string {
	if p, ok := peer.FromContext(ctx); ok {
		return p.LocalAddr.String()
	}
	return ""
}

// isReplica reports whether the handshake has found a call's connection to be another replica's.
func isReplica(ctx context.Context) bool {
	_, is := grpcx.MeterOf(ctx).(replicaMeter)
	return is
}

// replicaMeter is the [grpcx.Meter] of another replica's connection, and limits nothing. A replica speaks for many
// callers, and has held each of them to its share already.
type replicaMeter struct{ onClose func() }

func (replicaMeter) FrameRead(grpcx.Frame)         {}
func (replicaMeter) BytesRead(int) error           { return nil }
func (replicaMeter) AddUsage(_, _ int)             {}
func (replicaMeter) CheckUsage() error             { return nil }
func (replicaMeter) MessageReceived(int)           {}
func (replicaMeter) FirstReplySent(string)         {}
func (replicaMeter) CallEnded(string, bool, error) {}
func (m replicaMeter) Closed(error)                { m.onClose() }
