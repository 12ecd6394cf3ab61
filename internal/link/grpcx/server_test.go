package grpcx

// These tests run a real gRPC server and client on the loopback interface, to check the assumptions in doc.go.

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"

	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
)

const testMaxFields = 10

// testPolicy is a Handshake and a Meter that allows everything, and counts what it is told.
type testPolicy struct {
	raw   net.Conn
	begin func() // may be nil

	opened, calls, bytes      atomic.Int64
	messages, replies         atomic.Int64
	ended, endedReplied       atomic.Int64
	failed, closed, dataBytes atomic.Int64
}

func (p *testPolicy) Begin() (net.Conn, error) {
	if p.begin != nil {
		p.begin()
	}
	return p.raw, nil
}

func (p *testPolicy) Complete([][]*x509.Certificate) (Meter, error) { return p, nil }
func (p *testPolicy) Abort()                                        {}
func (p *testPolicy) BytesRead(int) error                           { return nil }
func (p *testPolicy) CheckUsage() error                             { return nil }
func (p *testPolicy) MessageReceived(int)                           { p.messages.Add(1) }
func (p *testPolicy) FirstReplySent(string)                         { p.replies.Add(1) }
func (p *testPolicy) Closed(error)                                  { p.closed.Add(1) }

func (p *testPolicy) FrameRead(frame Frame) {
	if frame.OpensCall {
		p.opened.Add(1)
	}
	p.dataBytes.Add(int64(frame.DataSize))
}

func (p *testPolicy) AddUsage(calls, bytes int) {
	p.calls.Add(int64(calls))
	p.bytes.Add(int64(bytes))
}

func (p *testPolicy) CallEnded(_ string, replied bool, err error) {
	if replied {
		p.endedReplied.Add(1)
	}
	if err != nil {
		p.failed.Add(1)
	}
	p.ended.Add(1)
}

// testService has a Write that the test supplies, and a Report that does nothing.
type testService struct {
	linkpb.UnimplementedLinkServiceServer
	write func(linkpb.LinkService_WriteServer) error
}

func (s testService) Write(stream linkpb.LinkService_WriteServer) error { return s.write(stream) }

func (testService) Report(context.Context, *linkpb.ReportRequest) (*linkpb.ReportResponse, error) {
	return &linkpb.ReportResponse{}, nil
}

type testServer struct {
	// Set these before start.
	service    testService
	beginFirst func() // runs in the first connection's Begin
	options    []grpc.ServerOption

	address   string
	clientTLS *tls.Config
	accepted  chan *testPolicy
}

func (s *testServer) start(t *testing.T) *testServer {
	// httptest has a certificate for 127.0.0.1.
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	s.clientTLS = &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: x509.NewCertPool(), NextProtos: []string{"h2"}}
	s.clientTLS.RootCAs.AddCert(donor.Certificate())

	s.accepted = make(chan *testPolicy, 16)
	begin := s.beginFirst
	server := NewServer(ServerConfig{
		TLS: &tls.Config{MinVersion: tls.VersionTLS13, Certificates: donor.TLS.Certificates},
		Accepted: func(raw net.Conn) Handshake {
			policy := &testPolicy{raw: raw, begin: begin}
			begin = nil
			s.accepted <- policy
			return policy
		},
		HandshakeTimeout: testkit.Patience,
		FieldLimit:       FieldLimit{Max: testMaxFields, Depth: reportDepth},
	}, s.options...)
	linkpb.RegisterLinkServiceServer(server, s.service)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	s.address = listener.Addr().String()
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return s
}

func reportDepth(request any) int {
	if _, ok := request.(*linkpb.ReportRequest); ok {
		return 1
	}
	return 0
}

func (s *testServer) dial(t *testing.T, options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := NewClient("passthrough:///"+s.address, s.clientTLS, time.Minute, options...)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// report makes one call whose request has a list of the given length.
func report(t *testing.T, conn *grpc.ClientConn, skips int) error {
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	request := &linkpb.ReportRequest{Skipped: make([]*linkpb.Skip, skips)}
	_, err := linkpb.NewLinkServiceClient(conn).Report(ctx, request)
	return err
}

func TestDataCrossesARealConnection(t *testing.T) {
	// The handler reads nothing until all messages have arrived. If gRPC reused a buffer too soon, at either end, a
	// later message would overwrite an earlier one.
	arrived := make(chan []byte, 1)
	write := func(stream linkpb.LinkService_WriteServer) error {
		var readers []io.Reader
		for {
			received := Received{Message: &linkpb.WriteRequest{}}
			err := stream.RecvMsg(&received)
			if errors.Is(err, io.EOF) {
				break
			}
			if err != nil {
				return err
			}
			if received.data == nil {
				return errors.New("the message did not take the fast path")
			}
			readers = append(readers, received.Data())
		}
		all, err := io.ReadAll(io.MultiReader(readers...))
		arrived <- all
		return err
	}
	server := (&testServer{service: testService{write: write}}).start(t)
	stream, err := linkpb.NewLinkServiceClient(server.dial(t)).Write(t.Context())
	testkit.Must(t, err)

	var sent []byte
	buffer := make([]byte, blob.ChunkSize)
	noise := testkit.Noise(1)
	for _, size := range []int{1, blob.ChunkSize, 20 << 10, blob.ChunkSize, blob.ChunkSize / 2, blob.ChunkSize} {
		_, _ = noise.Read(buffer[:size])
		sent = append(sent, buffer[:size]...)
		testkit.Must(t, stream.SendMsg(Data(buffer[:size])))
	}
	testkit.Must(t, stream.CloseSend())
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Fatalf("the call ended with %v", err)
	}
	if got := <-arrived; !bytes.Equal(got, sent) {
		t.Errorf("the %d bytes that arrived are not the %d that were sent", len(got), len(sent))
	}
}

func TestALongListIsRefusedBeforeDecoding(t *testing.T) {
	conn := new(testServer).start(t).dial(t)
	testkit.Must(t, report(t, conn, testMaxFields))
	err := report(t, conn, testMaxFields+1)
	if err == nil || !strings.Contains(err.Error(), errTooManyFields.Error()) {
		t.Errorf("a list over the limit gave %v", err)
	}
}

func TestAWaitingHandshakeHoldsUpNoOther(t *testing.T) {
	server := (&testServer{beginFirst: func() { <-t.Context().Done() }}).start(t)
	waiting, err := net.Dial("tcp", server.address)
	testkit.Must(t, err)
	defer waiting.Close()
	<-server.accepted
	testkit.Must(t, report(t, server.dial(t), 0))
}

func TestTheMeterFollowsCallsAndTheirBytes(t *testing.T) {
	receive := make(chan struct{})
	meters := make(chan Meter, 1)
	write := func(stream linkpb.LinkService_WriteServer) error {
		meters <- MeterOf(stream.Context())
		select {
		case <-receive:
		case <-stream.Context().Done():
		}
		for {
			if _, err := stream.Recv(); err != nil {
				return errors.New("the handler fails on purpose")
			}
			if err := stream.Send(&linkpb.WriteResponse{}); err != nil {
				return err
			}
		}
	}
	server := (&testServer{service: testService{write: write}}).start(t)
	conn := server.dial(t)
	stream, err := linkpb.NewLinkServiceClient(conn).Write(t.Context())
	testkit.Must(t, err)
	meter := <-server.accepted
	if <-meters != Meter(meter) {
		t.Error("the call does not have its connection's meter")
	}

	const size = 100_000
	const wireSize = 5 + 1 + 3 + size // with gRPC's prefix, and the field's tag and length
	for range 2 {
		testkit.Must(t, stream.SendMsg(Data(make([]byte, size))))
	}
	testkit.Eventually(t, "both messages count as buffered", func() bool {
		return meter.calls.Load() == 1 && meter.bytes.Load() == 2*wireSize && meter.dataBytes.Load() == 2*wireSize
	})

	close(receive)
	testkit.Eventually(t, "received messages no longer count, while their call still does", func() bool {
		return meter.messages.Load() == 2 && meter.bytes.Load() == 0 && meter.calls.Load() == 1
	})

	testkit.Must(t, stream.CloseSend())
	testkit.Eventually(t, "the call has ended", func() bool {
		return meter.ended.Load() == 1 && meter.calls.Load() == 0
	})
	for what, count := range map[string]*atomic.Int64{
		"opened calls":                   &meter.opened,
		"first replies":                  &meter.replies,
		"calls that ended after a reply": &meter.endedReplied,
		"failed calls":                   &meter.failed,
	} {
		if count.Load() != 1 {
			t.Errorf("the meter counted %d %s, want 1", count.Load(), what)
		}
	}

	testkit.Must(t, conn.Close())
	testkit.Eventually(t, "the meter knows that the connection is closed", func() bool {
		return meter.closed.Load() == 1
	})
}

// The headers of all calls arrive in one TLS record. If gRPC read ahead, every call would be tied to the last stream.
func TestCallsThatArriveTogetherKeepTheirOwnStreams(t *testing.T) {
	ids := []uint32{1, 3, 5, 7}
	streams := make(chan uint32, len(ids))
	write := func(stream linkpb.LinkService_WriteServer) error {
		streams <- callOf(stream.Context()).stream
		return nil
	}
	server := (&testServer{service: testService{write: write}}).start(t)

	wire := bytes.NewBufferString(http2.ClientPreface)
	framer := http2.NewFramer(wire, nil)
	testkit.Must(t, framer.WriteSettings())
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, id := range ids {
		block.Reset()
		for _, field := range []hpack.HeaderField{
			{Name: ":method", Value: "POST"},
			{Name: ":scheme", Value: "https"},
			{Name: ":authority", Value: "test"},
			{Name: ":path", Value: linkpb.LinkService_Write_FullMethodName},
			{Name: "content-type", Value: "application/grpc"},
		} {
			testkit.Must(t, encoder.WriteField(field))
		}
		headers := http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndHeaders: true}
		testkit.Must(t, framer.WriteHeaders(headers))
	}
	conn, err := tls.Dial("tcp", server.address, server.clientTLS)
	testkit.Must(t, err)
	defer conn.Close()
	_, err = conn.Write(wire.Bytes())
	testkit.Must(t, err)

	testkit.Eventually(t, "every call has reached its handler", func() bool { return len(streams) == len(ids) })
	seen := map[uint32]bool{}
	for range ids {
		seen[<-streams] = true
	}
	for _, id := range ids {
		if !seen[id] {
			t.Errorf("no call is tied to stream %d, only to %v", id, seen)
		}
	}
}

func TestReconnectNowEndsABackoff(t *testing.T) {
	server := new(testServer).start(t)
	var reachable atomic.Bool
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		if !reachable.Load() {
			return nil, errors.New("the server is down")
		}
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	longBackoff := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: time.Hour, Multiplier: 1, MaxDelay: time.Hour}}
	conn := server.dial(t, grpc.WithContextDialer(dial), grpc.WithConnectParams(longBackoff))
	if report(t, conn, 0) == nil {
		t.Fatal("a call succeeded while the server was down")
	}
	reachable.Store(true)
	testkit.Eventually(t, "the client has connected", func() bool {
		ReconnectNow(conn)
		return conn.GetState() == connectivity.Ready
	})
}
