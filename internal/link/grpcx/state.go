package grpcx

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"
)

// CallState is what the server has observed of a call and its connection. gRPC tells a handler only "context
// canceled", whatever has ended the call.
type CallState struct {
	// Canceled says that the client has canceled the call, or has announced that it is closing the connection.
	Canceled bool
	// Failure is the first error of a read or a write, or the error for which the [Meter] closed the connection.
	Failure error
	// ServerStopping says that [Server.Stop] has been called.
	ServerStopping bool
	// Silence is how long ago the connection last received bytes.
	Silence time.Duration
}

// StateOf returns the state of a call. Whatever ends the call's context is in the state by then. ctx must belong to a
// call on a [Server].
func StateOf(ctx context.Context) CallState {
	c := callOf(ctx)
	state := CallState{
		Canceled:       c.canceled.Load() || c.conn.clientLeaving.Load(),
		ServerStopping: c.serverStopping.Load(),
		Silence:        c.conn.lastRead.Since(),
	}
	if failure := c.conn.failure.Load(); failure != nil {
		state.Failure = *failure
	}
	return state
}

// noteFailure remembers the connection's first error. It ignores the errors that follow from the server's own Close.
func (c *MeteredConn) noteFailure(err error) {
	if err != nil && !errors.Is(err, net.ErrClosed) {
		c.failure.CompareAndSwap(nil, new(err))
	}
}

// processStart is the origin of every Timestamp.
var processStart = time.Now()

// Timestamp is a moment on the monotonic clock. It is safe for concurrent use, and cheap enough to set at every read.
type Timestamp struct{ sinceStart atomic.Int64 }

// SetNow sets the timestamp to the current time.
func (t *Timestamp) SetNow() { t.sinceStart.Store(int64(time.Since(processStart))) }

// Since returns how long ago SetNow was last called.
func (t *Timestamp) Since() time.Duration {
	then := time.Duration(t.sinceStart.Load())
	return time.Since(processStart) - then
}
