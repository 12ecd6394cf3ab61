package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/ca"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/testkit"
)

// fixture is a pool, and a peer whose agent sends one byte for each credit that it is granted.
type fixture struct {
	linkpb.UnimplementedLinkServiceServer
	t      *testing.T
	pool   *Pool
	target Target
	server *grpc.Server
	// id is the replica that answers.
	id          atomic.Pointer[string]
	certificate atomic.Pointer[tls.Certificate]

	dials, openConns, openCalls, complaints atomic.Int64
}

func newFixture(t *testing.T) *fixture {
	dir := filepath.Join(t.TempDir(), "ca")
	testkit.Must(t, ca.Create(dir))
	authority, err := ca.Open(dir, time.Hour)
	testkit.Must(t, err)
	serverCertificate, err := authority.ServerCertificate(t.Context(), link.ServerName)
	testkit.Must(t, err)
	certificate, err := authority.ReplicaCertificate()(t.Context())
	testkit.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)

	f := &fixture{t: t, target: Target{Peer: Peer{ID: "peer", Address: listener.Addr().String()}, Link: "link"}}
	f.id.Store(new("peer"))
	f.certificate.Store(certificate)
	config := &tls.Config{GetCertificate: serverCertificate}
	f.server = grpc.NewServer(grpc.Creds(credentials.NewTLS(config)), grpc.MaxConcurrentStreams(1))
	linkpb.RegisterLinkServiceServer(f.server, f)
	go func() { _ = f.server.Serve(listener) }()
	t.Cleanup(f.server.Stop)
	f.pool = NewPool(Config{
		Root:          authority.Root(),
		Certificate:   func(context.Context) (*tls.Certificate, error) { return f.certificate.Load(), nil },
		OnUnreachable: func(string, error) { f.complaints.Add(1) },
	})
	t.Cleanup(f.pool.Close)
	return f
}

func (f *fixture) Relay(stream ServerStream) error {
	f.dials.Add(1)
	f.openConns.Add(1)
	defer f.openConns.Add(-1)
	return Serve(stream, *f.id.Load(), func(_ context.Context, _, linkID string, call live.Call) (live.Stream, error) {
		if linkID != "link" {
			return nil, errors.New("no such link")
		}
		f.openCalls.Add(1)
		return &agentCall{fixture: f, work: call.Work.ID, granted: make(chan int64, 1)}, nil
	}, nil)
}

type agentCall struct {
	*fixture
	work    string
	granted chan int64
}

func (c *agentCall) Grant(credit int64) { c.granted <- credit }
func (c *agentCall) Send(in live.Input) { c.granted <- int64(len(in.Data)) }
func (c *agentCall) Close()             { c.openCalls.Add(-1) }

func (c *agentCall) Receive(ctx context.Context) (live.Reply, error) {
	select {
	case credit := <-c.granted:
		return live.Reply{Work: c.work, Data: make([]byte, credit)}, nil
	case <-ctx.Done():
		return live.Reply{}, ctx.Err()
	}
}

func (f *fixture) call() (live.Stream, error) {
	work := copywork.Work{ID: secret.NewID(), Sandbox: "box", Request: copywork.Request{Kind: copywork.KindStat}}
	return f.pool.Call(f.t.Context(), f.target, live.Call{Work: work})
}

func (f *fixture) open() live.Stream {
	f.t.Helper()
	stream, err := f.call()
	testkit.Must(f.t, err)
	f.carries(stream, 1)
	return stream
}

func (f *fixture) carries(stream live.Stream, size int) {
	f.t.Helper()
	stream.Grant(int64(size))
	for size > 0 {
		reply, err := stream.Receive(f.t.Context())
		if err != nil || reply.End != nil {
			f.t.Fatalf("the call has ended with %+v, %v", reply.End, err)
		}
		size -= len(reply.Data)
	}
}

func (f *fixture) await(counter *atomic.Int64, want int64, what string) {
	f.t.Helper()
	testkit.Eventually(f.t, fmt.Sprintf("there are %d %s", want, what), func() bool { return counter.Load() == want })
}

func (f *fixture) isLost(stream live.Stream) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), testkit.Patience)
	defer cancel()
	if _, err := stream.Receive(ctx); !errors.Is(err, copywork.ProviderOffline) {
		f.t.Errorf("the call ends with %v", err)
	}
}

func TestThousandsOfCallsShareOneStream(t *testing.T) {
	f := newFixture(t)
	streams := make([]live.Stream, 5000)
	var opening sync.WaitGroup
	for i := range streams {
		opening.Go(func() { streams[i], _ = f.call() })
	}
	opening.Wait()
	f.await(&f.openCalls, 5000, "calls")
	// Nobody receives this data, which is more than a message or the stream's window holds.
	streams[0].Grant(maxReplySize + 1)
	for _, stream := range streams[1:] {
		f.carries(stream, 1)
		stream.Close()
	}
	f.await(&f.openCalls, 1, "calls")
	f.carries(f.open(), maxReplySize+1)
	f.await(&f.dials, 1, "dials")
}

func TestAConnectionIsClosedOnceItIsIdle(t *testing.T) {
	f := newFixture(t)
	old := f.open()
	renewed := *f.certificate.Load()
	f.certificate.Store(&renewed)
	current := f.open()
	f.await(&f.openConns, 2, "connections")

	f.pool.closeIdleSince(time.Now())
	f.carries(old, 1)
	old.Close()
	f.pool.closeIdleSince(time.Now())
	f.await(&f.openConns, 1, "connections")

	f.pool.Close()
	f.isLost(current)
	f.await(&f.openConns, 0, "connections")
	f.await(&f.openCalls, 0, "calls")
}

func TestEachKindOfLossTakesTheProviderOffline(t *testing.T) {
	f := newFixture(t)
	bystander := f.open()

	f.target.Link = "a link that has moved"
	moved, err := f.call()
	testkit.Must(t, err)
	f.isLost(moved)

	lost := make(chan struct{})
	f.target.Link = "link"
	f.target.Lost = lost
	expired := f.open()
	close(lost)
	f.isLost(expired)

	f.carries(bystander, 1)
	f.server.Stop()
	f.isLost(bystander)
}

func TestAFailedDialIsRememberedUntilOneSucceeds(t *testing.T) {
	f := newFixture(t)
	f.id.Store(new("another"))
	_, first := f.call()
	f.id.Store(new("peer"))
	_, second := f.call()
	if _, ok := errors.AsType[*UnreachableError](first); !ok || !errors.Is(second, first) || f.complaints.Load() != 1 {
		t.Fatalf("two calls give %v and %v, and %d complaints", first, second, f.complaints.Load())
	}

	f.pool.mu.Lock()
	f.pool.failures[f.target.Peer].at = time.Now().Add(-redialAfter)
	f.pool.mu.Unlock()
	if _, err := f.call(); !errors.Is(err, first) {
		t.Errorf("the call that starts the next dial gives %v", err)
	}
	testkit.Eventually(t, "the peer is reached", func() bool {
		_, err := f.call()
		return err == nil
	})
}

func TestAPeerMustHaveTheHubsCertificate(t *testing.T) {
	f := newFixture(t)
	f.target = newFixture(t).target
	_, err := f.call()
	if failure, ok := errors.AsType[*UnreachableError](err); !ok || failure.Reason != "the handshake with it failed" {
		t.Errorf("a peer with another root gives %v", err)
	}
}
