package client

import (
	"context"
	"errors"

	"example.com/sluice/copywork"
)

// typed makes sure that an error is a *copywork.Error. If the end of ctx caused the error, the result has the code
// canceled or timeout and matches ctx.Err(), whatever cause the context was given.
func typed(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	e := copywork.AsError(err)
	if ctx.Err() == nil || errors.Is(e, ctx.Err()) {
		return e
	}
	// The layers below return the context's cause, often reworded, so only its code tells it from another failure.
	if e.Code != copywork.AsError(context.Cause(ctx)).Code {
		return e
	}
	ended := copywork.AsError(ctx.Err())
	if e.Code == ended.Code {
		return causedBy(ended, e)
	}
	ended.Message += ": " + e.Message
	return ended
}

// contextError returns the error for the end of ctx, or nil if ctx has not ended.
func contextError(ctx context.Context) error { return typed(ctx, context.Cause(ctx)) }

// causedBy returns an error that reads as outcome does, and also matches the context's or the system's error that
// cause matches. So a caller can tell both that its context ended and what that did to the work.
func causedBy(cause error, outcome *copywork.Error) *copywork.Error {
	e := *copywork.AsError(cause)
	e.Code = outcome.Code
	e.Message = outcome.Message
	e.Remedy = outcome.Remedy
	return &e
}
