package linkapi

import (
	"context"
	"errors"
	"io"
	"syscall"
	"time"

	"go.uber.org/zap/zapcore"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/grpcx"
)

// This file notices that a provider has fallen silent, and says why a provider's link has ended.

const (
	// pingAfter is longer than the agent's own interval, so the hub pings only if the agent's ping is late.
	pingAfter   = link.Keepalive * 4 / 3
	pingTimeout = link.Keepalive
	maxSilence  = pingAfter + pingTimeout
)

var errSilent = copywork.Errorf(copywork.HubUnreachable,
	"the agent sent nothing for %s, and did not answer a keepalive ping", maxSilence)

// watchSilence calls stop if the agent falls silent and does not answer a ping. It watches until ctx ends.
//
// gRPC does the same, but only until a connection reaches its maximum age, and a control stream outlives that age by
// many hours. TCP does not notice a frozen agent, nor a dead host behind a proxy.
func watchSilence(ctx context.Context, attached *fleet.Link, stop context.CancelCauseFunc) {
	if ctx.Err() != nil {
		return
	}
	silence := grpcx.StateOf(ctx).Silence
	if silence < pingAfter {
		// A timer costs an idle provider less memory than a goroutine would.
		time.AfterFunc(pingAfter-silence, func() { watchSilence(ctx, attached, stop) })
		return
	}
	go func() {
		attached.Ping(ctx, pingTimeout)
		if grpcx.StateOf(ctx).Silence >= maxSilence {
			stop(errSilent)
		}
		watchSilence(ctx, attached, stop)
	}()
}

// offlineCause says why a control stream has ended with err. The level is that of a warning if the provider was lost,
// and did not leave in order.
func offlineCause(state grpcx.CallState, err error) (cause string, level zapcore.Level) {
	_, endedByHub := errors.AsType[*copywork.Error](err)
	switch {
	case state.Canceled:
		return "the agent closed the link", zapcore.InfoLevel
	case state.ServerStopping:
		return "the hub is stopping", zapcore.InfoLevel
	case state.Failure != nil:
		return describeFailure(state.Failure), zapcore.WarnLevel
	case errors.Is(err, copywork.Forbidden), errors.Is(err, copywork.Unauthenticated):
		// The provider was revoked or removed, or the link has outlived the certificate with which it began.
		return err.Error(), zapcore.InfoLevel
	case endedByHub:
		return err.Error(), zapcore.WarnLevel
	case state.Silence >= maxSilence:
		return errSilent.Error(), zapcore.WarnLevel
	}
	return "the link failed: " + err.Error(), zapcore.WarnLevel
}

func describeFailure(failure error) string {
	switch {
	case errors.Is(failure, syscall.ECONNRESET):
		return "the connection was reset"
	case errors.Is(failure, io.EOF), errors.Is(failure, io.ErrUnexpectedEOF), errors.Is(failure, syscall.EPIPE):
		return "the connection was closed without notice from the agent"
	case errors.Is(failure, syscall.ETIMEDOUT):
		return "the connection timed out"
	}
	return "the connection failed: " + failure.Error()
}
