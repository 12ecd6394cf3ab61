package httpapi

import (
	"errors"
	"io"

	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/streams"
	"example.com/sluice/internal/wire"
)

// readOutput sends a command's output as the lines of an exec, each with its offset. The last line is the receipt.
func (a *API) readOutput(c *call, w work.Work, _ readOutputRoute) error {
	target := live.Target{Output: live.OutputSoFar, Offset: c.count(paramOffset, 0)}
	if c.flag(paramFollow) {
		target.Output = live.FollowOutput
	}
	return a.withAttachment(c, w, target, func(attachment *broker.Attachment) error {
		stopInterrupting := c.sending.interruptOn(c.ctx)
		err := c.relayOutput(attachment, target.Offset)
		stopInterrupting()
		switch {
		case err == nil:
			return writeLine(c, attachment.Work.CurrentReceipt())
		case c.status == 0:
			return err
		}
		return c.endLines(attachment, nil, err)
	})
}

func (c *call) relayOutput(attachment *broker.Attachment, offset int64) error {
	emit := func(out wire.Output) error {
		offset += out.Size()
		out.Offset = offset
		return writeLine(c, out)
	}
	stdout, stderr, flush := wire.OutputStreams(emit)
	writers := map[streams.Kind]io.Writer{streams.Stdout: stdout, streams.Stderr: stderr}
	for last := streams.Stdout; ; {
		frame, err := blob.WithHeartbeat(c.ctx, live.Heartbeat, c.beat, attachment.Next)
		if errors.Is(err, io.EOF) {
			return flush()
		}
		// The start of a character cannot be held back past another stream's bytes, or the offsets would be wrong.
		if err == nil && frame.Kind != last {
			last = frame.Kind
			err = flush()
		}
		switch {
		case err != nil:
		case frame.Kind == streams.Gap:
			err = emit(wire.Output{Gap: &frame.Gap})
		case writers[frame.Kind] != nil:
			_, err = writers[frame.Kind].Write(frame.Data)
		}
		if err != nil {
			return err
		}
	}
}
