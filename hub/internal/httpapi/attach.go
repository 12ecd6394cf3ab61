package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"

	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/streams"
	"example.com/sluice/internal/wire"
)

// socket is the WebSocket of one attachment. [wire.AttachControl] and [wire.AttachEvent] describe its messages.
//
// Its writes have no deadline. A caller that does not read, such as one behind a pager, only holds its own command up.
type socket struct {
	conn       *websocket.Conn
	under      *watchedConn
	attachment *broker.Attachment
	// ctx ends with the attachment.
	ctx context.Context
	// clientAcks says that the client acknowledges the output. Otherwise the hub does, once it has written it.
	clientAcks    bool
	offset, acked int64
	message       []byte
}

func (a *API) attach(c *call, w work.Work, _ attachRoute) error {
	target := live.Target{
		Client:      cmp.Or(c.label(paramClient), secret.NewID()),
		Output:      live.AcknowledgedOutput,
		Offset:      c.count(paramOffset, 0),
		SendsInput:  w.Request.Command != nil && w.Request.Command.Interactive,
		InputOffset: c.count(paramInputOffset, 0),
	}
	s := &socket{under: c.conn(), clientAcks: c.flag(paramAck), offset: target.Offset, acked: target.Offset}
	return a.withAttachment(c, w, target, func(attachment *broker.Attachment) (err error) {
		if s.conn, err = c.upgrade(); err != nil {
			return err
		}
		s.attachment = attachment
		s.serve(c.ctx)
		return nil
	})
}

// upgrade accepts a WebSocket from any origin, because the key is in a header that no browser adds by itself.
func (c *call) upgrade() (*websocket.Conn, error) {
	held := &heldRefusal{ResponseWriter: c.w}
	conn, err := websocket.Accept(held, c.r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		why := invalid("this route takes a WebSocket: %s", bytes.TrimSpace(held.text)).
			WithRemedy("Check that any proxy passes the header Upgrade on. GET /output and POST /input need none.")
		return nil, withStatus(held.status, why)
	}
	c.status = http.StatusSwitchingProtocols
	return conn, nil
}

// heldRefusal keeps the library's plain text from being sent, so that a problem document can take its place.
type heldRefusal struct {
	http.ResponseWriter
	status int
	text   []byte
}

func (h *heldRefusal) WriteHeader(status int) {
	if status == http.StatusSwitchingProtocols {
		h.ResponseWriter.WriteHeader(status)
	}
	h.status = status
}

func (h *heldRefusal) Write(p []byte) (int, error) {
	h.text = append(h.text, p...)
	return len(p), nil
}

func (h *heldRefusal) Unwrap() http.ResponseWriter { return h.ResponseWriter }

// serve relays in both directions, and tells the caller how that ended.
func (s *socket) serve(outer context.Context) {
	const farewell = 2 * time.Second
	ctx, stop := context.WithCancelCause(outer)
	s.ctx = ctx
	// The connection lasts long enough to tell the caller why the attachment has ended.
	lingering, stopLingering := backoff.Outlive(ctx, farewell)
	defer stopLingering()
	context.AfterFunc(lingering, func() { _ = s.under.Close() })
	s.conn.SetReadLimit(-1) // Input is read in pieces, and readControl has a limit of its own.
	var receiving sync.WaitGroup
	receiving.Go(func() { stop(s.receive()) })
	defer receiving.Wait()
	defer stop(nil)

	err := s.relay()
	if err == nil {
		s.attachment.Close(broker.ErrCallerGone)
		_ = s.sendEvent(wire.AttachEvent{Receipt: new(s.attachment.Work.CurrentReceipt())})
		// Closing could discard what a slow caller has not read yet. The answer to a ping shows that it has it all.
		_ = s.conn.Ping(ctx)
		_ = s.conn.Close(websocket.StatusNormalClosure, "")
		return
	}
	stop(err)
	why := hubError(context.Cause(ctx))
	s.attachment.Close(why)
	_ = s.sendEvent(wire.AttachEvent{Error: why})
	_ = s.conn.Close(websocket.StatusPolicyViolation, string(why.Code))
}

// relay sends the output and the status of the input, until the command has ended.
func (s *socket) relay() error {
	heartbeat := func() error { return s.sendEvent(wire.AttachEvent{}) }
	for {
		frame, err := blob.WithHeartbeat(s.ctx, live.Heartbeat, heartbeat, s.attachment.Next)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = s.sendFrame(frame)
		}
		if err != nil {
			return err
		}
		s.offset += frame.Size()
		if !s.clientAcks && s.offset-s.acked >= live.AckEvery {
			s.acked = s.offset
			s.attachment.Input.Acknowledge(s.offset)
		}
	}
}

func (s *socket) sendFrame(frame streams.Frame) error {
	switch frame.Kind {
	case streams.Gap:
		return s.sendEvent(wire.AttachEvent{Gap: &frame.Gap})
	case streams.Input:
		return s.sendEvent(wire.AttachEvent{Input: &frame.Input})
	default:
		s.message = append(append(s.message[:0], byte(frame.Kind)), frame.Data...)
		return s.send(websocket.MessageBinary, s.message)
	}
}

func (s *socket) sendEvent(event wire.AttachEvent) error {
	text, err := json.Marshal(event)
	if err != nil {
		return err
	}
	return s.send(websocket.MessageText, text)
}

func (s *socket) send(kind websocket.MessageType, message []byte) error {
	s.under.Expect(len(message))
	if s.conn.Write(context.Background(), kind, message) != nil {
		return broker.ErrCallerGone
	}
	return nil
}

// receive applies the caller's messages until one fails, or the connection does.
func (s *socket) receive() error {
	for {
		kind, message, err := s.conn.Reader(context.Background())
		switch {
		case err != nil:
			err = explainRead(err)
		case kind == websocket.MessageBinary:
			err = s.readInput(message)
		default:
			err = s.readControl(message)
		}
		if err != nil {
			return err
		}
	}
}

// explainRead tells a frame that the library has refused from a connection that has ended.
func explainRead(err error) error {
	_, cut := errors.AsType[*net.OpError](err)
	closed := websocket.CloseStatus(err) != -1 || errors.Is(err, net.ErrClosed)
	if cut || closed || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return broker.ErrCallerGone
	}
	return invalid("a frame of the WebSocket is malformed: %v", err)
}

var inputBuffers = sync.Pool{New: func() any { return new([live.MaxData]byte) }}

func (s *socket) readInput(message io.Reader) error {
	buf := inputBuffers.Get().(*[live.MaxData]byte)
	defer inputBuffers.Put(buf)
	for size := 0; ; {
		n, readErr := message.Read(buf[size:])
		size += n
		if readErr != nil && readErr != io.EOF { // A cut connection gives a wrapped io.EOF.
			return explainRead(readErr)
		}
		if readErr == nil && size < len(buf) {
			continue
		}
		_, err := s.attachment.Input.Write(buf[:size])
		if errors.Is(err, broker.ErrInputClosed) {
			err = nil // The client is told so in the status, and still needs the output.
		}
		if err != nil || readErr != nil {
			return err
		}
		size = 0
	}
}

func (s *socket) readControl(message io.Reader) error {
	const maxControl = 1 << 10
	text, err := io.ReadAll(io.LimitReader(message, maxControl+1))
	if err != nil {
		return explainRead(err)
	}
	var control wire.AttachControl
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if len(text) > maxControl || !json.Valid(text) || decoder.Decode(&control) != nil || control.Ack < 0 {
		return invalid("the text message %.60q is not a JSON object with eof, ack or resize", text).
			WithRemedy("Send input as binary messages.")
	}
	input := s.attachment.Input
	if control.Ack > 0 {
		input.Acknowledge(control.Ack)
	}
	if control.Resize != nil {
		err = input.Resize(*control.Resize)
	}
	if err == nil && control.EOF {
		err = input.End()
	}
	return err
}
