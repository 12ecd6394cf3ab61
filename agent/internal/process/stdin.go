package process

import (
	"context"
	"sync"

	"example.com/sluice/internal/live"
)

// stdin is the input of a process, which all of its attachments share.
type stdin struct {
	// turn is held during a write, which can last for as long as the command does.
	turn chan struct{}

	mu      sync.Mutex
	closed  bool
	clients recent[progress]
}

// progress is how much of one client's input the command has been given.
type progress struct {
	offset int64
	eof    bool
}

func (s *stdin) progressOf(client string) (_ progress, closed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	done, _ := s.clients.get(client)
	return done, s.closed
}

// write gives the command what it does not have yet of a client's input, which begins at offset. It reports whether
// the input is still open.
func (p *Process) write(ctx context.Context, client string, offset int64, in live.Input) (open bool) {
	s := &p.stdin
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	defer func() { <-s.turn }()
	done, closed := s.progressOf(client)
	if closed {
		return false
	}
	var err error
	if unseen := in.Data[min(max(done.offset-offset, 0), int64(len(in.Data))):]; len(unseen) > 0 {
		err = p.command.WriteInput(unseen)
		done.offset = offset + int64(len(in.Data))
	}
	if in.EOF && !done.eof && err == nil {
		err = p.command.CloseInput()
		done.eof = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients.put(client, done)
	// A terminal stays open for other clients after one has sent the end of its input.
	s.closed = err != nil || done.eof && p.work.Request.Command.Terminal == nil
	return err == nil
}
