package confinement

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"os/exec"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/hostile"
	"example.com/sluice/test/internal/rig"
)

// rogueHub offers an agent whatever work it is given.
type rogueHub struct {
	linkpb.UnimplementedLinkServiceServer
	works   chan *linkpb.CopyWork
	reports chan *linkpb.ReportRequest
}

func (h *rogueHub) Pull(stream linkpb.LinkService_PullServer) error {
	hello, err := stream.Recv()
	if err != nil {
		return err
	}
	// After a failed Send the stream's context ends.
	_ = stream.Send(
		&linkpb.PullResponse{Message: &linkpb.PullResponse_Welcome{Welcome: &linkpb.Welcome{Protocol: link.Protocol}}},
	)
	_ = stream.Send(&linkpb.PullResponse{Message: &linkpb.PullResponse_Synced{Synced: &linkpb.Synced{}}})
	for {
		select {
		case work := <-h.works:
			work.Queue, work.Expires = hello.GetHello().GetQueue(), timestamppb.New(time.Now().Add(time.Hour))
			_ = stream.Send(&linkpb.PullResponse{Message: &linkpb.PullResponse_Offer{Offer: &linkpb.Offer{Work: work}}})
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (h *rogueHub) Report(_ context.Context, report *linkpb.ReportRequest) (*linkpb.ReportResponse, error) {
	h.reports <- report
	return &linkpb.ReportResponse{}, nil
}

// startRogueHub also writes an identity that trusts it. One certificate serves as
// the root, the hub's and the agent's.
func startRogueHub(t *testing.T, stateDir string) *rogueHub {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Must(t, err)
	template := &x509.Certificate{
		DNSNames:  []string{link.ServerName},
		NotBefore: time.Now().Add(-time.Minute),
		NotAfter:  time.Now().Add(24 * time.Hour),
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testkit.Must(t, err)
	keyDER, err := x509.MarshalECPrivateKey(key)
	testkit.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	identity, err := json.Marshal(map[string]any{
		"version":  1,
		"key":      keyDER,
		"provider": "host",
		"address":  listener.Addr().String(),
		"root":     cert,
		"chain":    [][]byte{cert},
	})
	testkit.Must(t, err)
	testkit.WriteFile(t, stateDir+"/identity.json", string(identity))

	h := &rogueHub{works: make(chan *linkpb.CopyWork, 1), reports: make(chan *linkpb.ReportRequest, 1)}
	server := grpc.NewServer(
		grpc.Creds(credentials.NewServerTLSFromCert(&tls.Certificate{Certificate: [][]byte{cert}, PrivateKey: key})),
	)
	linkpb.RegisterLinkServiceServer(server, h)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return h
}

func (h *rogueHub) offer(t *testing.T, work *linkpb.CopyWork) copywork.Code {
	h.works <- work
	select {
	case report := <-h.reports:
		return copywork.Code(report.GetError().GetCode())
	case <-time.After(testkit.Patience):
		t.Fatal("the agent did not report")
		return ""
	}
}

// agentCommand writes a config with one source, and prepares an agent that runs it.
func agentCommand(t *testing.T, config, stateDir, source string, env ...string) *exec.Cmd {
	testkit.WriteFile(t, config, fmt.Sprintf("state_dir = %q\n[[source]]\ntype = \"dir\"\npath = %q\n", stateDir, source))
	return rig.Program(t, "sluice-agent", env, "run", "--config", config)
}

func TestAgentDoesNotTrustItsHub(t *testing.T) {
	t.Parallel()
	host, state, sandboxes := hostile.NewHost(t), testkit.TempDir(t), testkit.TempDir(t)
	testkit.WriteFile(t, sandboxes+"/box/file", "")
	hub := startRogueHub(t, state)
	rig.Launch(t, agentCommand(t, state+"/agent.toml", state, sandboxes)).AwaitLog("linked to the hub")

	serial := 0
	expect := func(want copywork.Code, work *linkpb.CopyWork) {
		t.Helper()
		if serial++; work.Id == "" {
			work.Id = fmt.Sprint("work", serial)
		}
		if got := hub.offer(t, work); got != want {
			t.Errorf("%v: got %q, want %q", work, got, want)
		}
		host.Untouched(t)
	}
	expect("", &linkpb.CopyWork{Sandbox: "box", Kind: "mkdir", Path: []byte("/sound")})
	for _, bad := range host.BadPaths(sandboxes + "/box") {
		path, shape := []byte(bad), &linkpb.Shape{Format: "file"}
		for _, kind := range []string{"in", "out", "stat", "list", "remove", "mkdir", "move"} {
			expect(copywork.InvalidPath, &linkpb.CopyWork{Sandbox: "box", Kind: kind, Path: path, Shape: shape})
		}
		expect(copywork.InvalidPath, &linkpb.CopyWork{Sandbox: "box", Kind: "move", Path: []byte("/file"), To: path})
		expect(
			copywork.InvalidPath,
			&linkpb.CopyWork{Sandbox: "box", Kind: "in", Shape: shape, Placement: &linkpb.Placement{Name: path}},
		)
		expect(copywork.InvalidRequest, &linkpb.CopyWork{Sandbox: bad, Kind: "mkdir", Path: []byte("/new")})
		// A work's id is part of its staging name.
		expect(
			copywork.InvalidRequest,
			&linkpb.CopyWork{Id: "a/" + bad, Sandbox: "box", Kind: "remove", Path: []byte("/file")},
		)
	}
}
