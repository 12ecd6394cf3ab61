package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/coder/websocket"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/streams"
	"example.com/sluice/internal/tlsbatch"
	"example.com/sluice/internal/wire"
)

// Attachment connects a caller to a command.
type Attachment struct {
	// Stdin, if set, is streamed to the command, which must be interactive. It is read at most about 1 MiB ahead of the
	// command, and across a broken connection no byte is lost or repeated. If the command ends first, a Read that is
	// under way is left behind.
	Stdin io.Reader
	// KeepInputOpen keeps the end of Stdin from ending the command's input.
	KeepInputOpen bool
	// Stdout and Stderr get the output, or discard it if nil.
	Stdout, Stderr io.Writer
	// Offset is where the output starts, as in [LogOptions].
	Offset int64
	// Resizes changes the size of the command's terminal.
	Resizes <-chan copywork.TerminalSize
	// OnGap, if set, is told of output that is no longer kept.
	OnGap func(copywork.Gap)
	// OnInputClosed, if set, is called once if the command takes no more input, although Stdin has not ended.
	OnInputClosed func()
}

// ErrDetach is for Stdin to return, in order to leave a command running. The call then returns it too.
var ErrDetach = errors.New("the caller has detached from the command")

// Attach exchanges input and output with a command until it has ended, and returns its receipt, and its failure as the
// error. It connects again whenever the connection, the hub or the agent has gone away. Canceling ctx ends the
// attachment, not the command.
func (c *Client) Attach(ctx context.Context, id string, a Attachment) (copywork.Receipt, error) {
	if err := copywork.CheckLabel("work id", id); err != nil {
		return copywork.Receipt{}, err
	}
	r, err := c.attach(ctx, id, rand.Text(), a)
	if err != nil {
		return r, err
	}
	return r, r.Err()
}

// attachSession is what lasts across the connections of one attachment.
type attachSession struct {
	*Client
	path, name string
	outbox     *outbox
	output     *outputSink
	offset     int64
	receipt    copywork.Receipt
}

// attach is Attach for a client of the given name. It does not turn the work's failure into an error.
func (c *Client) attach(outer context.Context, id, name string, a Attachment) (copywork.Receipt, error) {
	ctx, stop := context.WithCancelCause(outer)
	defer stop(nil)
	s := &attachSession{
		Client: c,
		path:   workPath(id) + "/attach",
		name:   name,
		outbox: newOutbox(a),
		output: newOutputSink(a.Stdout, a.Stderr, a.OnGap),
		offset: a.Offset,
	}
	if a.Stdin != nil {
		go func() {
			if err := s.outbox.fill(ctx); err != nil {
				stop(err)
			}
		}()
	}
	err := c.reconnecting(ctx, request{midway: true}, s.connect)
	switch cause := context.Cause(ctx); {
	case errors.Is(err, errEnded):
		return s.receipt, nil
	case errors.Is(cause, ErrDetach):
		return copywork.Receipt{}, ErrDetach
	case cause != nil && outer.Err() == nil:
		return copywork.Receipt{}, copywork.AsError(cause).Within("cannot read the command's input")
	}
	return copywork.Receipt{}, typed(outer, err)
}

// connect serves one connection.
func (s *attachSession) connect(outer context.Context) (progressed bool, stopped, err error) {
	ctx, disconnect := context.WithCancelCause(outer)
	defer disconnect(nil)
	watchdog := time.AfterFunc(time.Duration(s.wait)+s.idleLimit(), func() { disconnect(errStalled) })
	defer watchdog.Stop()
	conn, under, err := s.dial(ctx, s.outbox.rewind(s.offset))
	if err != nil {
		return false, nil, err
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	defer disconnect(nil)
	// Closing the connection ends its reads and writes, and costs less than giving each of them the context.
	context.AfterFunc(ctx, func() { _ = conn.CloseNow() })
	sending.Go(func() { s.send(ctx, conn, under) })

	var message bytes.Buffer
	for {
		watchdog.Reset(time.Duration(s.wait) + s.idleLimit()) // The hub sends no heartbeat while it waits for a provider.
		kind, reader, err := conn.Reader(context.Background())
		if err == nil {
			message.Reset()
			_, err = message.ReadFrom(reader)
		}
		watchdog.Stop() // A writer that pauses is not a stalled connection.
		if err != nil {
			return progressed, nil, s.unreachable(cmp.Or(context.Cause(ctx), err))
		}
		if kind == websocket.MessageBinary {
			stopped = s.writeOutput(message.Bytes())
		} else if stopped, err = s.applyEvent(message.Bytes()); err != nil {
			return progressed, nil, err
		}
		if stopped != nil {
			return true, stopped, nil
		}
		progressed = true
		s.outbox.acknowledge(s.offset)
	}
}

// dial opens the WebSocket. It also returns the connection under TLS, which may be nil.
func (s *attachSession) dial(ctx context.Context, inputOffset int64) (*websocket.Conn, *tlsbatch.Conn, error) {
	query := url.Values{
		"wait":         {time.Duration(s.wait).String()},
		"client":       {s.name},
		"offset":       {strconv.FormatInt(s.offset, 10)},
		"input_offset": {strconv.FormatInt(inputOffset, 10)},
		"ack":          {"true"},
	}
	var under *tlsbatch.Conn
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { under = tlsbatch.Under(got.Conn) }}
	options := &websocket.DialOptions{HTTPClient: s.http, HTTPHeader: http.Header{}}
	s.identify(ctx, options.HTTPHeader)
	traced := httptrace.WithClientTrace(ctx, trace)
	target := s.url + s.path + "?" + query.Encode()
	conn, resp, err := websocket.Dial(traced, target, options) //nolint:bodyclose // The library closes it.
	switch {
	case err == nil:
		conn.SetReadLimit(maxReply)
		return conn, under, nil
	case resp != nil && resp.StatusCode >= http.StatusMultipleChoices:
		return nil, nil, s.refusal(ctx, request{method: http.MethodGet, path: s.path}, resp)
	case resp != nil:
		return nil, nil, s.notAHub(resp)
	}
	return nil, nil, s.unreachable(err)
}

// send empties the outbox until ctx ends. If a write fails, so does the connection's next read.
func (s *attachSession) send(ctx context.Context, conn *websocket.Conn, under *tlsbatch.Conn) {
	for {
		input, control, err := s.outbox.next(ctx)
		if err != nil {
			return
		}
		if len(input) > 0 {
			under.Expect(len(input))
			err = conn.Write(context.Background(), websocket.MessageBinary, input)
		}
		if err == nil && control != (wire.AttachControl{}) {
			text, _ := json.Marshal(control) // The types of wire always marshal.
			err = conn.Write(context.Background(), websocket.MessageText, text)
		}
		if err != nil {
			return
		}
	}
}

func (s *attachSession) errMalformed() error {
	return copywork.Errorf(copywork.Internal, "%s sent a malformed message on a command's WebSocket", s.url)
}

func (s *attachSession) writeOutput(message []byte) error {
	to := s.output.stdout
	switch {
	case len(message) > 0 && streams.Kind(message[0]) == streams.Stderr:
		to = s.output.stderr
	case len(message) == 0 || streams.Kind(message[0]) != streams.Stdout:
		return s.errMalformed()
	}
	_, err := to.Write(message[1:])
	s.offset += int64(len(message) - 1)
	return err
}

// applyEvent returns stopped if the attachment is over, and err if only this connection may be.
func (s *attachSession) applyEvent(message []byte) (stopped, err error) {
	var event wire.AttachEvent
	switch {
	case json.Unmarshal(message, &event) != nil:
		return s.errMalformed(), nil
	case event.Error != nil:
		return nil, errFromHub(event.Error.Code, event.Error.Message, event.Error.Remedy)
	case event.Receipt != nil:
		s.receipt = *event.Receipt
		return errEnded, nil
	case event.Gap != nil:
		s.offset += event.Gap.Bytes
		s.output.gap(*event.Gap)
	case event.Input != nil:
		s.outbox.update(*event.Input)
	}
	return nil, nil
}
