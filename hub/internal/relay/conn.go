package relay

import (
	"context"
	"crypto/tls"
	"sync"

	"google.golang.org/grpc"

	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/live"
)

// outboxSize is how many messages wait for a peer that has stopped reading, before their senders wait too.
const outboxSize = 1024

// conn is one connection to a peer, with its open calls.
type conn struct {
	peer        Peer
	certificate *tls.Certificate
	// ctx ends with the connection.
	ctx    context.Context
	cancel context.CancelFunc
	outbox chan *linkpb.RelayRequest

	// dialed is closed when the next three fields are set.
	dialed  chan struct{}
	failure *UnreachableError
	client  *grpc.ClientConn
	stream  linkpb.LinkService_RelayClient

	mu        sync.Mutex
	calls     map[string]*callStream // by the id of the work
	questions map[string]chan []byte // by the id of the question
}

func newConn(ctx context.Context, peer Peer, certificate *tls.Certificate) *conn {
	c := &conn{
		peer:        peer,
		certificate: certificate,
		outbox:      make(chan *linkpb.RelayRequest, outboxSize),
		dialed:      make(chan struct{}),
		calls:       map[string]*callStream{},
		questions:   map[string]chan []byte{},
	}
	c.ctx, c.cancel = context.WithCancel(ctx)
	return c
}

func (c *conn) close() {
	c.cancel()
	if c.client != nil {
		_ = c.client.Close()
	}
}

func (c *conn) hasCalls() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.calls) > 0
}

// serve sends and receives until the stream fails. Receiving never waits for a caller.
func (c *conn) serve() {
	var sending sync.WaitGroup
	sending.Go(c.sendLoop)
	defer sending.Wait()
	defer c.cancel()
	for {
		in, err := c.stream.Recv()
		if err != nil {
			return
		}
		switch message := in.GetMessage().(type) {
		case *linkpb.RelayResponse_Reply:
			reply, malformed := link.DecodeReply(message.Reply)
			c.deliver(reply, malformed)
		case *linkpb.RelayResponse_Lost:
			c.lose(message.Lost)
		case *linkpb.RelayResponse_Answer:
			c.answer(message.Answer.GetId(), message.Answer.GetJson())
		}
	}
}

func (c *conn) sendLoop() {
	defer c.cancel()
	for {
		select {
		case request := <-c.outbox:
			if c.stream.Send(request) != nil {
				return
			}
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *conn) begin(ctx context.Context, target Target, call live.Call) (live.Stream, error) {
	s := &callStream{conn: c, target: target, work: call.Work.ID, arrived: make(chan struct{}, 1)}
	c.mu.Lock()
	c.calls[s.work] = s
	c.mu.Unlock()
	relayed := &linkpb.RelayCall{Provider: target.Provider, Link: target.Link, Call: link.EncodeCall(call)}
	select {
	case c.outbox <- &linkpb.RelayRequest{Message: &linkpb.RelayRequest_Call{Call: relayed}}:
		return s, nil
	case <-c.ctx.Done():
		c.remove(s.work)
		return nil, target.errLost()
	case <-ctx.Done():
		c.remove(s.work)
		return nil, context.Cause(ctx)
	}
}

func (c *conn) sendControl(control live.Control) {
	message := &linkpb.RelayRequest_Control{Control: link.EncodeControl(control)}
	select {
	case c.outbox <- &linkpb.RelayRequest{Message: message}:
	case <-c.ctx.Done():
	}
}

// remove stops the delivery of a call's replies. It reports whether the call was still open.
func (c *conn) remove(work string) (wasOpen bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, wasOpen = c.calls[work]
	delete(c.calls, work)
	return wasOpen
}

// deliver adds a reply to its call's buffer. The peer has checked the reply against the call's credit.
func (c *conn) deliver(reply live.Reply, malformed error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.calls[reply.Work]
	if s == nil || s.err != nil {
		return
	}
	defer s.wake()
	if malformed != nil {
		s.err = malformed
		return
	}
	s.received.Append(reply)
	if reply.End != nil {
		delete(c.calls, reply.Work)
	}
}

// lose fails a call whose link the peer no longer has.
func (c *conn) lose(work string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.calls[work]; s != nil {
		delete(c.calls, work)
		s.err = s.target.errLost()
		s.wake()
	}
}
