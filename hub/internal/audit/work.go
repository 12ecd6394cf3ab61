package audit

import (
	"context"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/op"
)

// OfWork returns a record of something that the actor of ctx does with a work's bytes, such as fetching them.
func OfWork(ctx context.Context, event Event, w work.Work, fields ...zap.Field) *Record {
	return ofWork(ActorOf(ctx), event, w, fields)
}

func ofWork(actor Actor, event Event, w work.Work, more []zap.Field) *Record {
	const mostFields = 24
	receipt := w.CurrentReceipt()
	fields := append(make([]zap.Field, 0, mostFields),
		zap.String("work", w.ID),
		zap.String("kind", string(w.Request.Kind)),
		zap.String("sandbox", receipt.Sandbox),
		Text("path", w.Request.Path.String()),
		Text("target", w.Target))
	if receipt.Resolved != nil {
		fields = append(fields, Text("resolved", receipt.Resolved.String()))
	}
	if w.Bundle != nil || w.Input != nil {
		fields = append(fields, zap.String("bundle", w.BlobID()))
	}
	r := newRecord(actor, event, append(fields, more...))
	r.Sandbox = w.Sandbox
	r.Provider = w.Provider
	r.Covers = coversOf(w)
	if w.Op().Effect == op.ReadsFiles {
		r.Class = Routine
	}
	return r
}

func submitter(w work.Work) Actor {
	return Actor{Key: w.Key, KeyName: w.KeyName, From: w.From, RequestID: w.RequestID}
}

// OfTransition returns the records of a change to a work. Most changes have none. before is the zero value for a work
// that is new.
func OfTransition(ctx context.Context, before, after work.Work) (records []*Record) {
	isNew := before.ID == ""
	if isNew && after.Ticket.Issued {
		records = append(records, ofWork(submitter(after), EventTicketIssued, after, nil))
	}
	if after.IsStartedProcess() && !before.Accepted {
		// A process may not end for days.
		records = append(records, ofWork(submitter(after), EventProcessStarted, after, commandFields(after.Request.Command)))
	}
	if before.Open() && !after.Open() { // The zero value counts as open.
		records = append(records, WorkEnded(after))
	}
	if before.HasBundle() && !after.HasBundle() && ActorOf(ctx).Key != "" {
		records = append(records, New(ctx, EventBundleRemoved, zap.String("bundle", after.ID)))
	}
	return records
}

// StreamOpened returns the record of a follow, a watch or an attachment as it begins, since it may not end for days.
func StreamOpened(w work.Work) *Record { return ofWork(submitter(w), EventStreamOpened, w, nil) }

// WorkEnded returns the record of who did what to which path, and how that ended.
func WorkEnded(w work.Work) *Record {
	req := w.Request
	receipt := w.CurrentReceipt()
	fields := []zap.Field{
		zap.String("state", string(receipt.State)),
		zap.Int64("files", receipt.Files),
		zap.Int64("bytes", receipt.Bytes),
		zap.String("sha256", receipt.SHA256),
		zap.Duration("took", w.Ended.Sub(w.Created)),
		Text("signal", w.Signal),
	}
	if slices.Contains(w.Op().Options, op.To) {
		fields = append(fields, Text("to", req.To.String()))
	} else if req.Kind.Writes() && receipt.Path != req.Path.String() {
		// Unlike "path", which the caller gave, "landed" is only what the provider reports.
		fields = append(fields, Text("landed", receipt.Path))
	}
	fields = append(fields, commandFields(req.Command)...)
	if receipt.Exit != nil {
		fields = append(fields, zap.Int("exit", receipt.Exit.Code))
	}
	if receipt.Error != nil {
		fields = append(fields, zap.String("code", string(receipt.Error.Code)))
	}
	r := ofWork(submitter(w), EventWorkEnded, w, fields)
	r.Usage = usageOf(w.Op(), receipt)
	// A caller may make thousands of live reads in a second, so the ordinary log has them only at its debug level.
	if w.Seq == work.Live {
		r.Level = zap.DebugLevel
	}
	return r
}

func commandFields(c *copywork.Command) []zap.Field {
	if c == nil {
		return nil
	}
	return []zap.Field{Text("command", fmt.Sprintf("%q", c.Args)), Text("user", c.User)}
}

// usageOf counts the bytes of files and of a command's output. The receipt of a listing has the sizes of files that
// were not sent, and that of an attachment has output for which its command is counted.
func usageOf(operation *op.Operation, receipt copywork.Receipt) Usage {
	// A provider reports the count, and must not be able to overflow a sum.
	const mostBytes = 1 << 40
	usage := Usage{Calls: 1}
	switch bytes := min(receipt.Bytes, mostBytes); {
	case operation.HasInput():
		usage.BytesIn = bytes
	case slices.Contains(operation.Output, op.File), operation.Effect == op.RunsCommand:
		usage.BytesOut = bytes
	}
	if receipt.State == copywork.StateFailed {
		usage.Failures = 1
	}
	return usage
}
