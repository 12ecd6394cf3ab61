package fleet

import (
	"context"
	"sync"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
)

// LiveCalls holds the open live calls of one control stream. It is a mailbox like localLink: the goroutine that sends
// on the stream empties it, and the goroutine that receives fills each call's buffer.
//
// Nothing here grows if the agent stops reading, or sends what it should not. A call buffers no more than the credit
// that it has given, and the window of its input.
type LiveCalls struct {
	// Wake has a value when Take may return something.
	Wake chan struct{}

	provider string
	// lost is closed when the link has ended.
	lost <-chan struct{}

	mu   sync.Mutex
	open map[string]*liveStream // by the id of the work
	// unsent has the calls that have something to tell the agent.
	unsent map[*liveStream]struct{}
}

// liveStream implements live.Stream. The lock of its LiveCalls guards its fields.
type liveStream struct {
	calls *LiveCalls
	call  live.Call
	// arrived has a value when there may be something to receive.
	arrived chan struct{}

	offered, closed bool
	// credit is how much more the agent may send, and unsentCredit is the part of it that the agent has yet to hear of.
	credit, unsentCredit int64
	unsentInput          live.InputQueue
	unsentBytes          int
	hasHead              bool
	// received is all that has arrived since the last Receive.
	received live.Reply
	ended    bool
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (c *LiveCalls) begin(call live.Call) live.Stream {
	s := &liveStream{calls: c, call: call, credit: live.InitialCredit, arrived: make(chan struct{}, 1)}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		c.open = map[string]*liveStream{}
		c.unsent = map[*liveStream]struct{}{}
	}
	c.open[call.Work.ID] = s
	c.markUnsent(s)
	return s
}

func (c *LiveCalls) markUnsent(s *liveStream) {
	c.unsent[s] = struct{}{}
	signal(c.Wake)
}

// Take returns what has to be sent to the agent.
func (c *LiveCalls) Take() (calls []live.Call, controls []live.Control) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for s := range c.unsent {
		if !s.offered {
			s.offered = true
			calls = append(calls, s.call)
		}
		for _, in := range s.unsentInput {
			controls = append(controls, live.Control{Work: s.call.Work.ID, Input: in})
		}
		s.unsentInput = nil
		s.unsentBytes = 0
		if s.closed || s.unsentCredit > 0 {
			controls = append(controls, live.Control{Work: s.call.Work.ID, Credit: s.unsentCredit, Cancel: s.closed})
			s.unsentCredit = 0
		}
	}
	clear(c.unsent)
	return calls, controls
}

// Deliver hands a reply to its call, if that is still open. malformed is the error from decoding the reply, if any.
// A reply that breaks the protocol fails its call.
func (c *LiveCalls) Deliver(reply live.Reply, malformed error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.open[reply.Work]
	if s == nil || s.ended {
		return
	}
	defer signal(s.arrived)
	if malformed != nil || !s.accepts(reply) {
		s.failAsMalformed()
		return
	}
	if reply.Head != nil {
		s.hasHead = true
	}
	s.credit -= int64(len(reply.Data))
	s.received.Append(reply)
	s.ended = reply.End != nil
}

func (s *liveStream) failAsMalformed() {
	s.received = live.Reply{End: new(copywork.Receipt)}
	s.received.End.End(copywork.Errorf(copywork.Internal, "the provider %s sent a malformed reply", s.calls.provider))
	s.unsentInput = nil
	s.close()
	signal(s.arrived)
}

func (s *liveStream) accepts(reply live.Reply) bool {
	failsEarly := reply.End != nil && reply.End.Error != nil && len(reply.Data) == 0
	headInOrder := s.hasHead != (reply.Head != nil) || failsEarly && !s.hasHead
	return s.offered && headInOrder && int64(len(reply.Data)) <= s.credit
}

func (s *liveStream) Receive(ctx context.Context) (live.Reply, error) {
	for lost := false; ; {
		if reply := s.take(); !reply.IsEmpty() {
			return reply, nil
		}
		if lost {
			return live.Reply{}, wentOffline(s.calls.provider)
		}
		select {
		case <-s.arrived:
		case <-s.calls.lost:
			lost = true
		case <-ctx.Done():
			return live.Reply{}, context.Cause(ctx)
		}
	}
}

func (s *liveStream) take() live.Reply {
	s.calls.mu.Lock()
	defer s.calls.mu.Unlock()
	reply := s.received
	reply.Work = s.call.Work.ID
	s.received = live.Reply{}
	return reply
}

func (s *liveStream) Grant(credit int64) {
	s.calls.mu.Lock()
	defer s.calls.mu.Unlock()
	if s.ended || s.closed {
		return
	}
	s.credit += credit
	s.unsentCredit += credit
	s.calls.markUnsent(s)
}

func (s *liveStream) Send(in live.Input) {
	s.calls.mu.Lock()
	defer s.calls.mu.Unlock()
	if s.ended || s.closed {
		return
	}
	s.unsentBytes += len(in.Data)
	if s.unsentBytes > live.MaxInputWindow {
		s.failAsMalformed() // The agent has acknowledged input that it has not been sent.
		return
	}
	s.unsentInput.Add(in)
	s.calls.markUnsent(s)
}

func (s *liveStream) Close() {
	s.calls.mu.Lock()
	defer s.calls.mu.Unlock()
	s.close()
}

func (s *liveStream) close() {
	if s.closed {
		return
	}
	s.closed = true
	if id := s.call.Work.ID; s.calls.open[id] == s {
		delete(s.calls.open, id)
	}
	if s.offered && !s.ended {
		s.calls.markUnsent(s)
	} else {
		delete(s.calls.unsent, s)
	}
}
