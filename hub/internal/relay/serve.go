package relay

import (
	"context"
	"sync"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/live"
)

// ServerStream is the answering end of a peer's stream.
type ServerStream = linkpb.LinkService_RelayServer

// CallFunc starts a live call, without waiting. It fails unless this replica has the provider's link with this id.
type CallFunc func(ctx context.Context, provider, linkID string, call live.Call) (live.Stream, error)

// Serve answers as the replica with the given id, and passes a peer's calls to start and its questions to answer, until
// the stream fails. The stream's context must end after that, which cancels the calls that are open. The peer must have
// been authenticated.
func Serve(stream ServerStream, id string, start CallFunc, answer AnswerFunc) error {
	s := &server{stream: stream, start: start, calls: map[string]servedCall{}}
	if err := s.send(&linkpb.RelayResponse{Message: &linkpb.RelayResponse_Replica{Replica: id}}); err != nil {
		return err
	}
	for {
		in, err := stream.Recv()
		if err != nil {
			return err
		}
		switch message := in.GetMessage().(type) {
		case *linkpb.RelayRequest_Call:
			s.begin(message.Call)
		case *linkpb.RelayRequest_Control:
			s.control(link.DecodeControl(message.Control))
		case *linkpb.RelayRequest_Question:
			go s.sendAnswer(message.Question, answer)
		}
	}
}

// server has the open calls of one peer. Each call has a goroutine that sends its replies, so receiving never waits.
type server struct {
	stream ServerStream
	start  CallFunc
	// sending is held during a Send, of which gRPC allows one at a time.
	sending sync.Mutex

	mu    sync.Mutex
	calls map[string]servedCall // by the id of the work
}

type servedCall struct {
	live.Stream
	cancel context.CancelFunc
}

func (s *server) send(response *linkpb.RelayResponse) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.stream.Send(response)
}

func (s *server) begin(in *linkpb.RelayCall) {
	call, err := link.DecodeCall(in.GetCall())
	work := call.Work.ID
	if err != nil {
		refusal := live.Reply{Work: work, End: new(copywork.Receipt)}
		refusal.End.End(err)
		go func() { _ = s.sendReply(refusal) }() // If this fails, so does the stream.
		return
	}
	ctx, cancel := context.WithCancel(s.stream.Context())
	local, err := s.start(ctx, in.GetProvider(), in.GetLink(), call)
	if err != nil {
		cancel()
		go s.sendLost(work)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[work] = servedCall{local, cancel}
	go func() {
		defer cancel()
		defer local.Close()
		defer s.forget(work)
		s.forward(ctx, work, local)
	}()
}

func (s *server) forget(work string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.calls, work)
}

func (s *server) control(control live.Control) {
	s.mu.Lock()
	call, open := s.calls[control.Work]
	s.mu.Unlock()
	switch {
	case open && control.Cancel:
		call.cancel()
	case open && control.Input.IsEmpty():
		call.Grant(control.Credit)
	case open:
		call.Send(control.Input)
	}
}

// forward sends a call's replies to the peer, until the last of them or until ctx ends.
func (s *server) forward(ctx context.Context, work string, local live.Stream) {
	for {
		reply, err := local.Receive(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			s.sendLost(work)
			return
		}
		if s.sendReply(reply) != nil || reply.End != nil {
			return
		}
	}
}

// sendReply sends a large reply in pieces, between which other calls get their turns.
func (s *server) sendReply(reply live.Reply) error {
	for {
		piece := reply
		isLast := len(reply.Data) <= live.MaxData
		if !isLast {
			piece.Data = reply.Data[:live.MaxData]
			piece.End = nil
		}
		err := s.send(&linkpb.RelayResponse{Message: &linkpb.RelayResponse_Reply{Reply: link.EncodeReply(piece)}})
		if err != nil || isLast {
			return err
		}
		reply.Head = nil
		reply.Data = reply.Data[live.MaxData:]
	}
}

// sendLost ignores an error, because the stream then fails, and the peer loses all its calls.
func (s *server) sendLost(work string) {
	_ = s.send(&linkpb.RelayResponse{Message: &linkpb.RelayResponse_Lost{Lost: work}})
}
