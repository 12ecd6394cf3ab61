package broker

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/streams"
)

// Attachment reads a command's output from an offset. While a process runs, its output comes from its agent, on the
// live path. The rest, and all the output of an exec, comes from the work's stored output.
//
// Next and Close must be called from one goroutine.
type Attachment struct {
	// Work is the command's work. After Next has returned io.EOF to a follower, it has ended.
	Work work.Work
	// Input takes what the caller sends. It is safe for concurrent use.
	Input *InputSender

	broker *Broker
	call   CommandCall
	target live.Target
	ctx    context.Context
	cancel context.CancelCauseFunc

	// step does what comes next. It returns the next piece of frames, which may be empty.
	step    func(context.Context) ([]byte, error)
	decoder streams.Decoder
	read    *LiveRead
	stored  *OutputReader
	// offset is how far the caller has the output, and decoded how far the decoder has come. The stored output is
	// decoded from its start, so decoded is then behind at first.
	offset, decoded int64
	// storedLeft is how many more bytes of the stored output are read.
	storedLeft int64
	toldCutOff bool
}

// Attach prepares to read a command's output, as target says. It does not wait. The caller must Close the result.
// The broker calls cancel if somebody cancels the attachment, as it does in [Broker.OpenLive].
func (b *Broker) Attach(
	ctx context.Context, cancel context.CancelCauseFunc, call CommandCall, target live.Target,
) (*Attachment, error) {
	w := call.Work
	if err := checkIsCommand(w); err != nil {
		return nil, err
	}
	a := &Attachment{
		Work:    w,
		Input:   newInputSender(ctx, w, target),
		broker:  b,
		call:    call,
		target:  target,
		ctx:     ctx,
		cancel:  cancel,
		offset:  target.Offset,
		decoded: target.Offset,
	}
	a.step = a.openStored
	if w.Op().Attachable {
		a.step = a.openLive
	}
	return a, nil
}

func (a *Attachment) follows() bool { return a.target.Output != live.OutputSoFar }

// Next returns the next frame, which is valid until the following call. After the last, it returns io.EOF. If ctx ends
// first, Next returns its cause, and can be called again.
func (a *Attachment) Next(ctx context.Context) (streams.Frame, error) {
	for {
		frame, err := a.decoder.Next()
		if err != nil {
			return frame, err
		}
		if frame.Kind == 0 {
			piece, err := a.step(ctx)
			if err != nil {
				return frame, err
			}
			a.decoder.Feed(piece)
		} else if frame, hasAny := a.unseenPart(frame); hasAny {
			return frame, nil
		}
	}
}

// unseenPart returns the part of a frame that the caller has not had.
func (a *Attachment) unseenPart(frame streams.Frame) (_ streams.Frame, hasAny bool) {
	if frame.Kind == streams.Input {
		if a.stored != nil {
			return frame, false
		}
		frame.Input = a.Input.update(frame.Input)
		return frame, true
	}
	if frame.Size() == 0 {
		hasAny = !a.toldCutOff
		a.toldCutOff = true
		return frame, hasAny
	}
	seen := a.offset - a.decoded
	a.decoded += frame.Size()
	if a.decoded <= a.offset {
		return frame, false
	}
	a.offset = a.decoded
	return frame.Skip(seen), true
}

func (a *Attachment) openLive(ctx context.Context) (_ []byte, err error) {
	if !a.Work.Accepted && a.Work.Open() {
		if !a.follows() {
			return nil, io.EOF
		}
		w, err := a.broker.AwaitAccepted(ctx, a.Work.ID)
		if err != nil {
			return nil, err
		}
		a.Work = w
	}
	if !a.Work.Open() {
		a.step = a.awaitEnd
		return nil, nil
	}
	request := a.call.liveRequest(a.target)
	request.Endless = a.follows()
	if a.read, err = a.broker.OpenLive(a.ctx, a.cancel, a.call.Key, request); err != nil {
		return nil, a.leaveLive(err)
	}
	a.Input.connect(a.read.stream)
	a.step = a.readLive
	return nil, nil
}

func (a *Attachment) readLive(ctx context.Context) ([]byte, error) {
	piece, err := a.read.Next(ctx)
	if err != nil && ctx.Err() == nil {
		return nil, a.leaveLive(err)
	}
	return piece, err
}

// leaveLive handles the end of the live call. If the command has ended, the rest of its output is in the store.
func (a *Attachment) leaveLive(err error) error {
	if !errors.Is(err, copywork.NotRunning) {
		return err
	}
	a.decoder = streams.Decoder{}
	a.step = a.awaitEnd
	return nil
}

func (a *Attachment) awaitEnd(ctx context.Context) ([]byte, error) {
	a.Input.close()
	w, err := a.broker.Await(ctx, a.Work.ID, nil)
	if err != nil {
		return nil, err
	}
	a.Work = w
	a.step = a.openStored
	if a.target.Output == live.NoOutput || a.read != nil && a.offset == w.Receipt.Bytes {
		return nil, io.EOF
	}
	return nil, nil
}

func (a *Attachment) openStored(ctx context.Context) (_ []byte, err error) {
	a.storedLeft = math.MaxInt64
	if a.Work.Open() && !a.follows() {
		status, err := a.broker.Spool.Status(ctx, a.Work.ID)
		if err == nil && status.Size == 0 {
			return nil, io.EOF
		}
		if err == nil {
			a.storedLeft = status.Size
		} else if !errors.Is(err, spool.ErrGone) {
			return nil, err
		}
	}
	if a.stored, err = a.broker.ReadOutput(ctx, a.Work, "", 0); err != nil {
		return nil, a.leaveStored(ctx, err)
	}
	a.decoded = 0
	a.step = a.readStored
	return nil, nil
}

func (a *Attachment) readStored(ctx context.Context) ([]byte, error) {
	if a.storedLeft <= 0 {
		return nil, io.EOF
	}
	piece, err := a.stored.Next(ctx)
	if err != nil {
		return nil, a.leaveStored(ctx, err)
	}
	a.storedLeft -= int64(len(piece))
	return piece, nil
}

// leaveStored handles the end of the stored output, or the failure to read it.
func (a *Attachment) leaveStored(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	w, loadErr := a.broker.Reload(a.ctx, a.Work.ID)
	if loadErr != nil {
		return loadErr
	}
	a.Work = w
	switch {
	case errors.Is(err, io.EOF) && a.decoded < a.offset && !a.toldCutOff:
		return streams.ErrPastEnd(a.offset, a.decoded)
	case errors.Is(err, io.EOF):
		return cmp.Or(a.decoder.Close(), io.EOF)
	case w.Open() || w.Blob != nil:
		return a.broker.Explain(a.ctx, w.ID, err)
	case w.Receipt.Error != nil || a.offset == w.Receipt.Bytes:
		return io.EOF // The receipt says why there is no more.
	}
	return copywork.Errorf(copywork.Expired, "the hub no longer has the output of work %s", w.ID).
		WithRemedy("--keep sets how long the output of a command stays after its end.")
}

// Close ends the attachment. why is the reason in its own receipt, if it has not ended by itself. Close may be
// called again.
func (a *Attachment) Close(why error) {
	a.Input.close()
	if a.read != nil {
		a.read.Close(why)
	}
	if a.stored != nil {
		a.stored.Close()
		a.stored = nil
	}
}
