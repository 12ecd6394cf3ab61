package relay

import (
	"context"

	"example.com/sluice/internal/link/linkpb"
)

// A question is one request with one answer, which shares the stream with the live calls. Package cluster defines the
// JSON of both.

// AnswerFunc returns the answer to a peer's question. It must return once ctx has ended.
type AnswerFunc func(ctx context.Context, question []byte) []byte

// Ask returns a peer's answer to a question, whose id must be unique. It fails as [Pool.Call] does.
func (p *Pool) Ask(ctx context.Context, target Target, id string, question []byte) ([]byte, error) {
	c, err := p.connect(ctx, target)
	if err != nil {
		return nil, err
	}
	answered := make(chan []byte, 1)
	c.mu.Lock()
	c.questions[id] = answered
	c.mu.Unlock()
	defer c.answer(id, nil) // This drops the entry if the peer has not answered.
	message := &linkpb.RelayRequest_Question{Question: &linkpb.RelayQuestion{Id: id, Json: question}}
	outbox := c.outbox
	for {
		select {
		case outbox <- &linkpb.RelayRequest{Message: message}:
			outbox = nil
		case answer := <-answered:
			return answer, nil
		case <-c.ctx.Done():
			return nil, target.errLost()
		case <-target.Lost:
			return nil, target.errLost()
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// answer hands an answer to the caller that is waiting for it, if there still is one.
func (c *conn) answer(id string, answer []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if answered := c.questions[id]; answered != nil {
		answered <- answer
		delete(c.questions, id)
	}
}

// sendAnswer ignores an error, because the stream then fails, and the peer loses all its questions.
func (s *server) sendAnswer(question *linkpb.RelayQuestion, answer AnswerFunc) {
	out := &linkpb.RelayQuestion{Id: question.GetId(), Json: answer(s.stream.Context(), question.GetJson())}
	_ = s.send(&linkpb.RelayResponse{Message: &linkpb.RelayResponse_Answer{Answer: out}})
}
