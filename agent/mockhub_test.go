package agent

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/testkit"
)

// mockHub is linked to a real agent, and moves a transfer on only when the test says so. It never answers a Write.
type mockHub struct {
	linkpb.UnimplementedLinkServiceServer
	t     *testing.T
	agent *agent
	log   *observer.ObservedLogs
	// sandboxes is the folder of the agent's source. It has the sandboxes "box" and "other".
	sandboxes string

	streams chan linkpb.LinkService_PullServer
	stream  linkpb.LinkService_PullServer
	hello   *linkpb.Hello
	answers chan *linkpb.Sandboxes
	inputs  sync.Map // of chan *linkpb.ReadResponse, by the id of the work
	seq     int64
}

// startMockHub runs an agent with cfg, to which it adds a state directory and a source of folders.
func startMockHub(t *testing.T, cfg Config) *mockHub {
	h := &mockHub{
		t:         t,
		sandboxes: testkit.TempDir(t),
		streams:   make(chan linkpb.LinkService_PullServer),
		answers:   make(chan *linkpb.Sandboxes, 1),
	}
	testkit.WriteFile(t, h.sandboxes+"/box/file", "")
	testkit.WriteFile(t, h.sandboxes+"/other/file", "")
	cfg.StateDir = testkit.TempDir(t)
	cfg.Sources = append(cfg.Sources, Source{Type: "dir", Path: h.sandboxes})
	cfg, sources, err := cfg.prepare()
	testkit.Must(t, err)
	var current atomic.Pointer[Config]
	current.Store(&cfg)
	core, log := observer.New(zap.DebugLevel)
	a := newAgent(&current, sources, Options{Log: zap.New(core)})
	h.agent = a
	h.log = log
	testkit.Must(t, a.openQueue())
	testkit.Must(t, a.openCache())
	a.runner.Opener, err = secret.NewOpener(make([]byte, 32))
	testkit.Must(t, err)
	conn := h.listen()
	client := linkpb.NewLinkServiceClient(conn)
	a.hub = &hub{control: client, controlConn: conn, bulk: client, bulkConn: conn}
	var running sync.WaitGroup
	running.Go(func() { _ = a.supervise(t.Context(), a.stayLinked) })
	t.Cleanup(func() {
		running.Wait()
		a.runner.Cache.Close()
		_ = a.queue.Close()
	})
	h.stream = <-h.streams
	return h
}

// listen serves the link on a local port, and returns a connection to it.
func (h *mockHub) listen() *link.Conn {
	public, private, err := ed25519.GenerateKey(nil)
	testkit.Must(h.t, err)
	template := &x509.Certificate{DNSNames: []string{link.ServerName}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	testkit.Must(h.t, err)
	certificate, err := x509.ParseCertificate(der)
	testkit.Must(h.t, err)
	creds := credentials.NewServerTLSFromCert(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private})
	server := grpc.NewServer(grpc.Creds(creds))
	linkpb.RegisterLinkServiceServer(server, h)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(h.t, err)
	go func() { _ = server.Serve(listener) }()
	h.t.Cleanup(server.Stop)
	roots := x509.NewCertPool()
	roots.AddCert(certificate)
	conn, err := link.Dial(listener.Addr().String(), &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13})
	testkit.Must(h.t, err)
	return conn
}

func (h *mockHub) Pull(stream linkpb.LinkService_PullServer) error {
	for {
		in, err := stream.Recv()
		switch {
		case err != nil:
			return err
		case in.GetHello() != nil:
			h.hello = in.GetHello()
			h.streams <- stream
		case in.GetSandboxes() != nil:
			h.answers <- in.GetSandboxes()
		}
	}
}

// input returns the channel whose messages the hub passes on as the input of a work.
func (h *mockHub) input(work string) chan *linkpb.ReadResponse {
	messages, _ := h.inputs.LoadOrStore(work, make(chan *linkpb.ReadResponse, 4))
	return messages.(chan *linkpb.ReadResponse)
}

func (h *mockHub) Read(req *linkpb.ReadRequest, stream linkpb.LinkService_ReadServer) error {
	for {
		select {
		case message := <-h.input(req.GetWork()):
			if message == nil {
				return link.ToStatus(copywork.Errorf(copywork.HubUnreachable, "the test has cut the connection"))
			}
			_ = stream.Send(message)
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (*mockHub) Write(stream linkpb.LinkService_WriteServer) error {
	<-stream.Context().Done()
	return nil
}

func (*mockHub) Report(context.Context, *linkpb.ReportRequest) (*linkpb.ReportResponse, error) {
	return &linkpb.ReportResponse{}, nil
}

// work returns a work on a path such as "box:/file".
func (h *mockHub) work(id string, kind copywork.Kind, at string) copywork.Work {
	sandbox, text, _ := strings.Cut(at, ":")
	path, err := copywork.ParsePath(text)
	testkit.Must(h.t, err)
	work := copywork.Work{ID: id, Sandbox: sandbox, Queue: h.hello.GetQueue(), Expires: time.Now().Add(time.Hour)}
	work.Request = copywork.Request{Kind: kind, Path: path}
	if kind.Uploads() {
		work.Request.Shape.Format = copywork.FormatFile
	}
	return work
}

// offer puts a work at the end of the order.
func (h *mockHub) offer(offer link.Offer) {
	h.seq++
	offer.Seq = h.seq
	testkit.Must(h.t, h.stream.Send(&linkpb.PullResponse{Message: &linkpb.PullResponse_Offer{Offer: offer.Encode()}}))
}

func (h *mockHub) call(work copywork.Work) {
	call := link.EncodeCall(live.Call{Work: work})
	testkit.Must(h.t, h.stream.Send(&linkpb.PullResponse{Message: &linkpb.PullResponse_LiveCall{LiveCall: call}}))
}

func (h *mockHub) query(ids ...string) []*linkpb.WorkStatus {
	query := &linkpb.Query{Works: ids}
	testkit.Must(h.t, h.stream.Send(&linkpb.PullResponse{Message: &linkpb.PullResponse_Query{Query: query}}))
	return (<-h.answers).GetWorks()
}
