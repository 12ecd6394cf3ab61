package httpapi

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/streams"
)

// sendInput passes the body to a command's stdin, and answers once the command has been given all of it.
func (a *API) sendInput(c *call, w work.Work, _ sendInputRoute) error {
	target := live.Target{Client: c.label(paramClient), SendsInput: true, InputOffset: c.count(paramOffset, 0)}
	eof := c.flag(paramEOF)
	if target.Client == "" && c.query.Has(paramOffset) {
		return invalid("an offset counts the input of one client, so it needs the parameter client")
	}
	if err := broker.CheckTakesInput(w); err != nil {
		return err
	}
	if err := c.verifyInputFirst(); err != nil {
		return err
	}
	return a.withAttachment(c, w, target, func(attachment *broker.Attachment) error {
		if !w.Open() {
			return broker.ErrEnded
		}
		status, err := c.passInput(attachment, target.InputOffset, eof)
		if err != nil {
			return err
		}
		return reply(c, http.StatusOK, status)
	})
}

// verifyInputFirst checks a body that has a digest, before any of it is passed on. Input cannot be taken back, so such a
// body must be small enough to hold.
func (c *call) verifyInputFirst() (err error) {
	if c.digests, err = announcedDigests(c.r, false); err != nil || len(c.digests.hashes) == 0 {
		return err
	}
	data, err := c.readAll(live.InitialInputWindow)
	if err != nil {
		return err
	}
	c.replaceBody(data)
	return c.digests.verifyWhole(data)
}

// passInput sends the body, which begins at offset, and waits until the command has it.
func (c *call) passInput(attachment *broker.Attachment, offset int64, eof bool) (copywork.InputStatus, error) {
	status := copywork.InputStatus{Offset: offset}
	// await reads statuses until the input is closed, or until isDone holds.
	await := func(ctx context.Context, isDone func() bool) error {
		for !status.Closed && !isDone() {
			frame, err := attachment.Next(ctx)
			if errors.Is(err, io.EOF) {
				status.Closed = true
			} else if err != nil {
				return err
			} else if frame.Kind == streams.Input {
				status = frame.Input
			}
		}
		return nil
	}
	if err := await(c.ctx, func() bool { return status.Limit > 0 }); err != nil {
		return status, err
	}

	sending, stop := context.WithCancelCause(c.ctx)
	var size int64
	var sendErr error
	var sender sync.WaitGroup
	sender.Go(func() {
		size, sendErr = c.copyBody(sending, attachment.Input, eof)
		stop(nil)
	})
	err := await(sending, func() bool { return false })
	if err != nil && sending.Err() == nil {
		attachment.Close(c.whyStopped(err))
		stop(err)
		sender.Wait()
		return status, err
	}
	sender.Wait()
	if sendErr != nil && !errors.Is(sendErr, broker.ErrInputClosed) {
		return status, sendErr
	}
	isDone := func() bool { return !eof && sendErr == nil && status.Offset == offset+size }
	if err := await(c.ctx, isDone); err != nil {
		return status, err
	}
	if taken := status.Offset - offset; taken < size || sendErr != nil {
		const message = "the command has ended or its input is closed, and it was given only %d bytes of the body"
		return status, copywork.Errorf(copywork.NotRunning, message, taken)
	}
	return status, nil
}

func (c *call) copyBody(ctx context.Context, input *broker.InputSender, eof bool) (int64, error) {
	body, stop := c.body.reader(ctx)
	defer stop()
	size, err := io.Copy(input, body)
	if err == nil && eof {
		err = input.End()
	}
	return size, err
}
