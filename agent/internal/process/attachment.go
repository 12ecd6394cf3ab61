package process

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/streams"
)

// Call is the agent's end of a live call that also has input.
type Call interface {
	live.Output
	// OnInput names the function that gets the call's input from now on. That function must not wait.
	OnInput(func(live.Input))
}

// The hub slows an agent that sends very many small messages, and with it all of that agent's work. So output that
// trickles is gathered, except for a keystroke's echo.
const (
	smallReply      = 8 << 10
	smallReplyEvery = 10 * time.Millisecond
	smallReplyBurst = 4
	// smallRepliesOfHost is the rate for all attachments together, in a second. The hub allows four times as many.
	smallRepliesOfHost = 2000
)

// attachment serves one call of the kind attach.
type attachment struct {
	process *Process
	target  live.Target
	call    Call
	// input is nil unless the call may send input.
	input *inputQueue
	// acknowledge is nil unless the call acknowledges the output.
	acknowledge func(offset int64)
	// gotInput says that input has arrived since the last reply.
	gotInput atomic.Bool

	// offset is that of the next output to send, and stop is where the attachment ends.
	offset, stop int64
	toldCutOff   bool
	frames       []byte
}

// Attach serves a call until ctx ends, or the target has all the output that it asked for. Once the command has ended
// and its output has been handed to the hub, Attach fails with [copywork.NotRunning].
func (t *Table) Attach(ctx context.Context, target live.Target, call Call) error {
	p, err := t.find(target.Work)
	if err != nil {
		return err
	}
	release, err := t.acquireAttachment(p.work)
	if err != nil {
		return err
	}
	defer release()
	a := &attachment{process: p, target: target, call: call, offset: target.Offset, stop: math.MaxInt64}
	switch target.Output {
	case live.OutputSoFar:
		a.stop = p.Output.Size()
	case live.AcknowledgedOutput:
		var leave func()
		a.acknowledge, leave = p.readers.join(target.Client, target.Offset)
		defer leave()
	case live.NoOutput, live.FollowOutput:
	}
	if target.SendsInput {
		if a.input, err = p.newInputQueue(target); err != nil {
			return err
		}
		defer a.input.close()
		draining, stop := context.WithCancel(ctx)
		defer stop()
		go a.input.drain(draining) // Nobody waits for this, because a write lasts until the command reads or ends.
	}
	call.OnInput(a.receive)
	call.Begin(live.Head{Shape: copywork.Shape{Format: copywork.FormatStreams}})
	return a.serve(ctx)
}

func (a *attachment) receive(in live.Input) {
	if in.Ack > 0 && a.acknowledge != nil {
		a.acknowledge(in.Ack)
	}
	if in.Resize != nil {
		a.process.resize(*in.Resize)
	}
	if a.input != nil && (len(in.Data) > 0 || in.EOF) {
		a.gotInput.Store(true)
		a.input.add(live.Input{Data: in.Data, EOF: in.EOF})
	}
}

func (a *attachment) serve(ctx context.Context) error {
	var statusDue <-chan struct{}
	if a.input != nil {
		statusDue = a.input.due
	}
	pace := rate.NewLimiter(rate.Every(smallReplyEvery), smallReplyBurst)
	for {
		size, more, err := a.writeAvailable()
		if err != nil {
			// The caller must learn how much of its input a command took before it ended.
			_, _ = a.call.Write(a.appendStatus(nil))
			_ = a.call.Flush()
			return err
		}
		if a.offset >= a.stop {
			return nil
		}
		if err := a.call.Flush(); err != nil {
			return err
		}
		select {
		case <-more:
		case <-statusDue:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if 0 < size && size < smallReply && !a.gotInput.Swap(false) {
			// If ctx has ended, so does the next flush.
			_ = pace.Wait(ctx)
			_ = a.process.table.smallReplies.Wait(ctx)
		}
	}
}

// writeAvailable writes the output that the call has not had, and any change in the status of its input. It returns the
// size of that output, and a channel that is closed when there may be more.
func (a *attachment) writeAvailable() (size int, more <-chan struct{}, err error) {
	for more == nil {
		if a.frames, more, err = a.nextOutput(a.frames[:0]); err != nil {
			return 0, nil, err
		}
		size += len(a.frames)
		a.frames = a.appendStatus(a.frames)
		if _, err := a.call.Write(a.frames); err != nil {
			return 0, nil, err
		}
		if a.offset > a.stop {
			break
		}
	}
	return size, more, nil
}

// appendStatus appends the status of the input to dst, if it has changed.
func (a *attachment) appendStatus(dst []byte) []byte {
	if a.input != nil {
		if status, changed := a.input.takeStatus(); changed {
			return streams.Frame{Kind: streams.Input, Input: status}.Append(dst)
		}
	}
	return dst
}

// nextOutput appends the next frames of the output to dst. It returns a channel to wait on if they are the last so far.
func (a *attachment) nextOutput(dst []byte) (frames []byte, more <-chan struct{}, err error) {
	if a.target.Output == live.NoOutput {
		return dst, a.process.removed, a.process.checkListed()
	}
	r, err := a.process.Output.read(dst, a.offset)
	if err != nil {
		return nil, nil, err
	}
	a.offset = r.next
	if r.cutOff && !a.toldCutOff {
		a.toldCutOff = true
		r.frames = streams.Frame{Kind: streams.Gap}.Append(r.frames)
	}
	return r.frames, r.more, nil
}
