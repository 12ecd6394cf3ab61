package broker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/live"
)

// InputSender passes a caller's input to a process, within the window that the agent and the hub's budget allow. Its
// methods wait until the attachment's Next has connected it.
type InputSender struct {
	ctx     context.Context
	command *copywork.Command

	mu     sync.Mutex
	stream live.Stream
	// offset is that of the next byte to send.
	offset int64
	status copywork.InputStatus
	window window
	ended  bool
	// changed is closed, and replaced, when any of these fields changes.
	changed chan struct{}
}

func newInputSender(ctx context.Context, w work.Work, target live.Target) *InputSender {
	return &InputSender{
		ctx:     ctx,
		command: w.Request.Command,
		offset:  target.InputOffset,
		status:  copywork.InputStatus{Offset: target.InputOffset},
		ended:   !w.Op().Attachable,
		changed: make(chan struct{}),
	}
}

func (s *InputSender) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *InputSender) connect(stream live.Stream) { s.change(func() { s.stream = stream }) }

func (s *InputSender) close() {
	s.change(func() {
		s.ended = true
		s.window.release(budget.Owner(s.ctx))
	})
}

// update applies a status from the agent, and returns it as it holds for the caller. A provider is not trusted, so the
// window is no larger than the hub has borrowed for. Package fleet fails a provider that acknowledges unsent input.
func (s *InputSender) update(status copywork.InputStatus) copywork.InputStatus {
	s.change(func() {
		status.Offset = min(max(status.Offset, s.status.Offset), s.offset)
		want := min(status.Limit-status.Offset, live.MaxInputWindow)
		if !s.ended {
			s.window.grow(budget.Owner(s.ctx), want)
		}
		status.Limit = status.Offset + min(want, live.InitialInputWindow+s.window.borrowed)
		s.status = status
	})
	return status
}

// await calls isReady under the lock, until that returns true or the attachment has ended. It returns the stream, or
// nil if there is nothing more to send to.
func (s *InputSender) await(isReady func() bool) live.Stream {
	for {
		s.mu.Lock()
		stream, changed, ended := s.stream, s.changed, s.ended
		ready := !ended && stream != nil && isReady()
		s.mu.Unlock()
		if ended {
			return nil
		}
		if ready {
			return stream
		}
		select {
		case <-changed:
		case <-s.ctx.Done():
			return nil
		}
	}
}

// CheckTakesInput refuses input for a command whose stdin was not kept open.
func CheckTakesInput(w work.Work) error {
	if err := checkIsCommand(w); err != nil {
		return err
	}
	return checkInteractive(w.Request.Command)
}

func checkInteractive(command *copywork.Command) error {
	if !command.Interactive {
		return copywork.Errorf(copywork.InvalidRequest, "the command takes no input, because it is not interactive").
			WithRemedy("Start it with -i, or with interactive in the request.")
	}
	return nil
}

// ErrInputClosed says that a command takes no more input, or that its attachment has ended.
var ErrInputClosed = errors.New("the command's input is closed")

// Write sends p, and waits while the window is full. It must not be called concurrently with itself or with End.
func (s *InputSender) Write(p []byte) (int, error) {
	if err := checkInteractive(s.command); err != nil {
		return 0, err
	}
	for rest := p; len(rest) > 0; {
		var n int64
		stream := s.await(func() bool {
			n = 0
			if !s.status.Closed {
				n = max(min(int64(len(rest)), s.status.Limit-s.offset, live.MaxData), 0)
			}
			s.offset += n
			return n > 0 || s.status.Closed
		})
		if stream == nil || n == 0 {
			return len(p) - len(rest), cmp.Or(context.Cause(s.ctx), ErrInputClosed)
		}
		stream.Send(live.Input{Data: bytes.Clone(rest[:n])})
		rest = rest[n:]
	}
	return len(p), nil
}

// End ends the command's input.
func (s *InputSender) End() error {
	if err := checkInteractive(s.command); err != nil {
		return err
	}
	s.send(live.Input{EOF: true})
	return nil
}

// Resize changes the size of the command's terminal.
func (s *InputSender) Resize(size copywork.TerminalSize) error {
	if s.command.Terminal == nil {
		return copywork.Errorf(copywork.InvalidRequest, "the command has no terminal to resize")
	}
	if err := size.Check(); err != nil {
		return err
	}
	s.send(live.Input{Resize: &size})
	return nil
}

// Acknowledge says that the caller has the output up to offset.
func (s *InputSender) Acknowledge(offset int64) { s.send(live.Input{Ack: offset}) }

func (s *InputSender) send(in live.Input) {
	if stream := s.await(func() bool { return true }); stream != nil {
		stream.Send(in)
	}
}
