package httpapi

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/internal/tlsbatch"
)

const (
	headerTimeout  = 10 * time.Second
	maxHeaderBytes = 64 << 10
)

// errStopping ends the requests of a hub that is shutting down. Their works are not canceled.
var errStopping = copywork.Errorf(copywork.HubUnreachable, "the hub is shutting down").WithRemedy("Try again shortly.")

// Serve serves the API over TLS until ctx ends. It speaks only HTTP/1.1, which moves bulk bytes about 1.5 times as
// fast as net/http's HTTP/2.
func (a *API) Serve(
	ctx context.Context,
	listener net.Listener,
	certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error),
) error {
	requests, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stop(errStopping)
	errorLog, err := zap.NewStdLogAt(a.Log, zap.DebugLevel) // These are mostly failed handshakes.
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: a.handler(), ErrorLog: errorLog, ConnState: answerSlowHeaders,
		ReadHeaderTimeout: headerTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: maxHeaderBytes,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, underTLS(conn))
		},
		BaseContext: func(net.Listener) context.Context { return requests },
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: certificate, NextProtos: []string{"http/1.1"}}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(tls.NewListener(watchedListener{listener}, config)) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	defer time.AfterFunc(a.Drain, func() { stop(errStopping) }).Stop()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), a.Drain+2*time.Second)
	defer cancel()
	if server.Shutdown(grace) != nil {
		return server.Close()
	}
	return nil
}

// watchedListener counts its connections against the budget of descriptors.
type watchedListener struct{ net.Listener }

func (l watchedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &watchedConn{Conn: tlsbatch.Conn{Conn: conn}, slot: budget.Connections.Add(budget.API, conn)}, nil
}

// watchedConn remembers whether its last read ran out of time.
type watchedConn struct {
	tlsbatch.Conn
	timedOut atomic.Bool
	slot     *budget.Slot
}

func (c *watchedConn) Close() error {
	defer c.slot.Release()
	return c.Conn.Close()
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.timedOut.Store(errors.Is(err, os.ErrDeadlineExceeded))
	return n, err
}

func underTLS(conn net.Conn) *watchedConn { return conn.(*tls.Conn).NetConn().(*watchedConn) }

// connKey finds a request's connection in its context.
type connKey struct{}

func (c *call) conn() *watchedConn { return c.r.Context().Value(connKey{}).(*watchedConn) }

// answerSlowHeaders answers 408 to a client whose headers came too slowly, which net/http would disconnect silently.
// A connection reaches StateActive when the server stops reading its headers, even if that was a timeout.
func answerSlowHeaders(conn net.Conn, state http.ConnState) {
	if timedOut := underTLS(conn).timedOut.Swap(false); !timedOut || state != http.StateActive {
		return
	}
	cause := copywork.Errorf(copywork.Timeout, "the request's headers did not arrive within %s", headerTimeout)
	body, _ := json.Marshal(problemOf(failure{cause: cause, status: http.StatusRequestTimeout}))
	_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
	const format = "HTTP/1.1 408 Request Timeout\r\nContent-Type: %s\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s"
	_, _ = fmt.Fprintf(conn, format, problemType, len(body), body)
	_ = conn.Close()
}
