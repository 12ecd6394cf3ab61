package broker

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/work"
)

// An agent of any version repeats a transfer after the code hub_unreachable, and ends the work after any other code.
// This file decides which of the hub's own failures get that code.

// diskTimeout is how long a caller that waits for its work is kept waiting by a failing spool.
const diskTimeout = 10 * time.Second

// RetryAfterHubFailure makes an agent try again if err is a failure of the hub's store, and not a refusal.
func RetryAfterHubFailure(err error) error {
	switch copywork.AsError(err).Code {
	case copywork.Internal, copywork.Busy, copywork.NoSpace, copywork.ReadOnly:
		return withCode(copywork.HubUnreachable, err)
	default:
		return err
	}
}

// ExplainToProvider is [Broker.Explain] for the error of a provider's transfer, which may be nil.
func (b *Broker) ExplainToProvider(ctx context.Context, id string, err error) error {
	failed, ok := errors.AsType[*spool.DiskError](err)
	if !ok {
		return b.Explain(ctx, id, err)
	}
	w, err := b.load(ctx, id, anyWork)
	if err != nil {
		return RetryAfterHubFailure(err)
	}
	return b.afterDiskError(w, failed)
}

// afterDiskError returns the error that an agent gets for a failed system call in the spool. Detached work has been
// acknowledged, so it is retried until it expires. Attached work fails after a while, so its caller learns the cause.
func (b *Broker) afterDiskError(w work.Work, failed *spool.DiskError) error {
	if failed.Lasted == 0 {
		b.Log.Warn("the spool has failed; the agent will try again", zap.String("work", w.ID), zap.Error(failed))
	}
	switch {
	case w.Detached || failed.Lasted < min(diskTimeout, b.Limits().NoProgress):
		return withCode(copywork.HubUnreachable, failed)
	case errors.Is(failed, copywork.HubUnreachable):
		return withCode(copywork.Busy, failed)
	}
	return failed.Cause
}

func withCode(code copywork.Code, err error) error {
	cause := copywork.AsError(err)
	return &copywork.Error{Code: code, Message: cause.Message, Remedy: cause.Remedy}
}
