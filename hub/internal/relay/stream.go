package relay

import (
	"context"

	"example.com/sluice/internal/live"
)

// callStream is the [live.Stream] of a relayed call.
type callStream struct {
	conn   *conn
	target Target
	work   string
	// arrived has a value when there may be something to receive.
	arrived chan struct{}

	// conn.mu guards these. received is all that has arrived since the last Receive, and err comes after it.
	received live.Reply
	err      error
}

func (s *callStream) wake() {
	select {
	case s.arrived <- struct{}{}:
	default:
	}
}

func (s *callStream) Receive(ctx context.Context) (live.Reply, error) {
	for lost := false; ; {
		reply, err := s.take()
		switch {
		case !reply.IsEmpty():
			return reply, nil
		case err != nil:
			return live.Reply{}, err
		case lost:
			return live.Reply{}, s.target.errLost()
		}
		select {
		case <-s.arrived:
		case <-s.conn.ctx.Done():
			lost = true
		case <-s.target.Lost:
			lost = true
		case <-ctx.Done():
			return live.Reply{}, context.Cause(ctx)
		}
	}
}

func (s *callStream) take() (live.Reply, error) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	reply := s.received
	reply.Work = s.work
	s.received = live.Reply{}
	return reply, s.err
}

func (s *callStream) Grant(credit int64) {
	s.conn.sendControl(live.Control{Work: s.work, Credit: credit})
}

func (s *callStream) Send(in live.Input) { s.conn.sendControl(live.Control{Work: s.work, Input: in}) }

func (s *callStream) Close() {
	if wasOpen := s.conn.remove(s.work); wasOpen {
		s.conn.sendControl(live.Control{Work: s.work, Cancel: true})
	}
}
