package daemons

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"example.com/sluice/agent"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/testkit"
)

// skewedHub stands in for a hub whose clock leads this host's, since a test cannot set
// either. It only tells the time.
type skewedHub struct {
	linkpb.UnimplementedLinkServiceServer
	lead time.Duration
}

func (h skewedHub) Enroll(ctx context.Context, _ *linkpb.EnrollRequest) (*linkpb.EnrollResponse, error) {
	return &linkpb.EnrollResponse{}, grpc.SetTrailer(
		ctx,
		metadata.Pairs(link.TimeKey, time.Now().Add(h.lead).Format(time.RFC3339Nano)),
	)
}

// hostOfSkewedHub starts such a hub, and returns a host that has a token for it.
func hostOfSkewedHub(t *testing.T, lead time.Duration) *host {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Must(t, err)
	now := time.Now().Add(lead)
	template := &x509.Certificate{
		DNSNames:  []string{link.ServerName},
		NotBefore: now.Add(-5 * time.Minute),
		NotAfter:  now.Add(24 * time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testkit.Must(t, err)
	cert, err := x509.ParseCertificate(der)
	testkit.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	server := grpc.NewServer(
		grpc.Creds(credentials.NewServerTLSFromCert(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key})),
	)
	linkpb.RegisterLinkServiceServer(server, skewedHub{lead: lead})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	token := link.JoinToken{
		Secret:      secret.Mint(secret.Join, secret.NewID()),
		Fingerprint: link.Fingerprint(cert),
		Address:     listener.Addr().String(),
	}
	return newHost(t, "host", token.Reveal())
}

func TestAWrongClockAtFirstBootIsWaitedOut(t *testing.T) {
	t.Parallel()
	for lead, says := range map[time.Duration]string{3 * time.Hour: "behind", -3 * time.Hour: "ahead of"} {
		h, m := hostOfSkewedHub(t, lead), newManager(t)
		p := h.launch("run", m.env()...)
		p.AwaitLog("cannot enroll yet")
		m.await("READY=1")
		if got := h.status(); got.State != agent.Enrolling || got.Error == nil ||
			!strings.Contains(got.Error.Message, "clock") {
			t.Errorf("%+v", got)
		}
		h.diagnose(1).has("hub", agent.OK).has("clock", agent.Fail, says, "timedatectl")
	}
	hostOfSkewedHub(t, 2*time.Minute).diagnose(0).has("clock", agent.Warn, "behind")
}
