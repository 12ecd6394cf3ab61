package fleet

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/linkclient"
	"example.com/sluice/test/internal/rig"
)

func idOf(t *testing.T, token string) string {
	parsed, err := link.ParseJoinToken(token)
	testkit.Must(t, err)
	return parsed.Secret.ID(secret.Join)
}

func TestABadTokenNamesItsCause(t *testing.T) {
	s := start(t, rig.Options{NoAgent: true})
	other := fixture{rig.Start(t, rig.Options{NoAgent: true})}
	expired, revoked, spent, good := s.Token("--ttl", "1ms"), s.Token(), s.Token(), s.Token()
	s.Sluice("token", "revoke", idOf(t, revoked)).OK()
	s.enrolls(s.Path("first"), "first", spent, true)

	for n := range len(good) {
		if _, err := link.ParseJoinToken(good[:n]); err == nil {
			t.Fatalf("the first %d of %d characters pass for a token", n, len(good))
		}
	}
	dir := s.Path("host")
	for _, cut := range []string{"", good[:len(good)-1], good[:len(good)/2], good[1:]} {
		s.enroll(dir, "host", cut).Fails(1, copywork.InvalidRequest, "not a whole join token")
	}
	for token, cause := range map[string]string{
		expired: "has expired", revoked: "has been revoked", spent: "has been used up",
		s.via(s.Link, other.Token()):                            "for another hub",
		strings.Replace(good, idOf(t, good), idOf(t, spent), 1): "not one of this hub's",
	} {
		s.enroll(dir, "host", token).Fails(1, copywork.Unauthenticated, cause)
	}
	s.enroll(s.Path("first"), "first", other.Token()).Fails(1, copywork.Conflict, "another hub")
	s.enrolls(dir, "host", good, true)
}

func TestTokensWorkAcrossVersions(t *testing.T) {
	s := start(t, rig.Options{NoAgent: true})
	s.enrolls(s.Path("a"), "a", regexp.MustCompile(`-[0-9a-f]{8}\.`).ReplaceAllString(s.Token(), "."), true)

	// An agent that knows of no checksum sends it along with the secret.
	sent, _, _ := strings.Cut(s.Token(), ".")
	_, csr := newRequest(t)
	_, err := s.dial(s.TLS()).Enroll(t.Context(), &linkpb.EnrollRequest{Protocol: 1, Token: sent, Name: "b", Csr: csr})
	testkit.Must(t, err)
}

// withClock runs do under a clock that is off by skew. A program cannot be given a
// clock of its own, so this is the real host's code in the test's process.
func withClock(t *testing.T, skew time.Duration, do func(t *testing.T)) {
	wrong := time.Now().Add(skew)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(wrong))
		do(t)
	})
}

func TestAWrongClockIsNamed(t *testing.T) {
	s := start(t, rig.Options{NoAgent: true})
	dir, token := s.Path("host"), s.Token()
	check := func(t *testing.T, err error, want string) {
		t.Helper()
		if !errors.Is(err, enroll.ErrClock) || !strings.Contains(err.Error(), want) ||
			!strings.Contains(copywork.AsError(err).Remedy, "NTP") {
			t.Errorf("got %v, want the clock and %q", err, want)
		}
	}
	for skew, want := range map[time.Duration]string{
		3 * time.Hour: "ahead of the hub's", -3 * time.Hour: "is not valid for another 2h5", 72 * time.Hour: "expired 48h",
		-20 * 365 * 24 * time.Hour: "is not valid for",
	} {
		withClock(t, skew, func(t *testing.T) {
			_, _, err := enroll.Join(t.Context(), dir, token, "host")
			check(t, err, want)
		})
	}
	withClock(t, 2*time.Minute, func(t *testing.T) {
		_, _, err := enroll.Join(t.Context(), dir, token, "host")
		testkit.Must(t, err)
	})

	// A clock that goes wrong later is named too, and costs the host nothing.
	withClock(t, 72*time.Hour, func(t *testing.T) {
		id, changed, err := enroll.Join(t.Context(), dir, token, "host")
		if testkit.Must(t, err); changed {
			t.Error("the identity was replaced")
		}
		ctx, stop := context.WithCancel(t.Context())
		id.KeepFresh(ctx, func(err error) {
			check(t, err, "expired 48h")
			stop()
		})
	})
}

func (s fixture) dial(config *tls.Config) linkpb.LinkServiceClient {
	return linkpb.NewLinkServiceClient(linkclient.Dial(s.T, s.Link, config))
}

func TestAProtocolMismatchSaysWhichSideToUpgrade(t *testing.T) {
	s := start(t, rig.Options{NoAgent: true})
	agent := s.Enroll("host")
	hub := s.dial(linkclient.Identity(s.T, agent.StateDir).TLS())
	for protocol, want := range map[uint32]string{0: "upgrade the agent", link.Protocol + 1: "upgrade the hub"} {
		_, enrollErr := hub.Enroll(t.Context(), &linkpb.EnrollRequest{Protocol: protocol})
		stream, err := hub.Pull(t.Context())
		testkit.Must(t, err)
		testkit.Must(
			t,
			stream.Send(
				&linkpb.PullRequest{Message: &linkpb.PullRequest_Hello{Hello: &linkpb.Hello{Protocol: protocol, Queue: "q"}}},
			),
		)
		_, pullErr := stream.Recv()
		for _, err := range []error{link.FromStatus(enrollErr), link.FromStatus(pullErr)} {
			if !errors.Is(err, copywork.Unsupported) || !strings.Contains(err.Error(), want) {
				t.Errorf("an agent of protocol %d got %v", protocol, err)
			}
		}
	}

	agent.Configure(`hub = "` + serveAncientHub(t, s.hubCertificate()) + `"`)
	agent.Launch(agent.Command())
	agent.AwaitLog("upgrade the hub")
}

// ancientHub welcomes an agent in a protocol from before the first.
type ancientHub struct {
	linkpb.UnimplementedLinkServiceServer
}

func (ancientHub) Pull(stream linkpb.LinkService_PullServer) error {
	return stream.Send(&linkpb.PullResponse{Message: &linkpb.PullResponse_Welcome{Welcome: &linkpb.Welcome{}}})
}

func serveAncientHub(t *testing.T, cert tls.Certificate) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	server := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&cert)))
	linkpb.RegisterLinkServiceServer(server, ancientHub{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}
