package agent

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"

	"example.com/sluice/agent/internal/progress"
	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/grpcx"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/secret"
)

// reportTimeout is long because the hub may have to fsync a large blob before it answers a report.
const reportTimeout = 10 * time.Minute

// hub is the agent's end of the link. Blobs travel on a connection of their own, so that offers and reports never wait
// behind them.
type hub struct {
	control     linkpb.LinkServiceClient
	controlConn *link.Conn
	bulk        linkpb.LinkServiceClient
	bulkConn    *link.Conn
}

func dialHub(identity *enroll.Identity) (*hub, error) {
	controlConn, err := link.Dial(identity.Address, identity.TLS())
	if err != nil {
		return nil, err
	}
	bulkConn, err := link.Dial(identity.Address, identity.TLS())
	if err != nil {
		return nil, errors.Join(err, controlConn.Close())
	}
	return &hub{
		control:     linkpb.NewLinkServiceClient(controlConn),
		controlConn: controlConn,
		bulk:        linkpb.NewLinkServiceClient(bulkConn),
		bulkConn:    bulkConn,
	}, nil
}

// reconnectNow makes the transfers that are waiting for the hub reconnect at once. Call it when the hub is known to be
// up. It opens no bulk connection for an idle agent, because that would double the hub's load.
func (h *hub) reconnectNow() { grpcx.ReconnectNow(h.bulkConn) }

func (h *hub) close() {
	_ = h.controlConn.Close()
	_ = h.bulkConn.Close()
}

// report tells the hub how a work ended.
func (h *hub) report(ctx context.Context, report link.Report) error {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	_, err := h.control.Report(ctx, report.Encode(), grpc.WaitForReady(true))
	return link.FromStatus(err)
}

// transferError converts the gRPC error of a transfer. A refused certificate counts as an outage, so that the transfer
// keeps trying while the certificate is renewed.
func transferError(err error) error {
	err = link.FromStatus(err)
	if errors.Is(err, copywork.Unauthenticated) {
		return copywork.Errorf(copywork.HubUnreachable, "%v", err)
	}
	return err
}

// source returns a function that opens a work's input on the hub. The work counts as waiting for the link from its
// first attempt to connect until the hub answers one.
func (h *hub) source(work string, tracker *progress.Tracker) blob.Source {
	return func(ctx context.Context, generation string, offset int64) (*blob.Stream, error) {
		tracker.SetReceived(offset)
		tracker.BeginWait(progress.Link)
		req := &linkpb.ReadRequest{Work: work, Generation: generation, Offset: offset}
		stream, err := h.bulk.Read(ctx, req, grpc.WaitForReady(true))
		if err != nil {
			return nil, transferError(err)
		}
		first, err := stream.Recv()
		if err != nil {
			return nil, transferError(err)
		}
		tracker.EndWait(progress.Link)
		begin := first.GetBegin()
		if begin == nil { // a heartbeat
			return nil, blob.ErrNotYet
		}
		shape, err := link.DecodeShape(begin.GetShape())
		if err != nil {
			return nil, err
		}
		body := &download{stream: stream, received: offset, tracker: tracker}
		return &blob.Stream{
			Generation: begin.GetGeneration(),
			Shape:      shape,
			Body:       io.NopCloser(body),
			Seal:       func() (blob.Seal, error) { return link.DecodeSeal(body.seal) },
		}, nil
	}
}

// download reads a blob's bytes from a Read call.
type download struct {
	stream linkpb.LinkService_ReadClient
	data   *grpcx.DataReader // the unread part of the latest message
	seal   *linkpb.Seal      // set by the last message
	// received is the offset in the blob after the latest message.
	received int64
	tracker  *progress.Tracker
}

func (d *download) Read(p []byte) (int, error) {
	drained := d.data == nil || d.data.Remaining() == 0
	if drained && d.seal == nil {
		var message linkpb.ReadResponse
		received := grpcx.Received{Message: &message}
		if err := d.stream.RecvMsg(&received); err != nil {
			return 0, transferError(err)
		}
		d.data = received.Data()
		d.seal = message.GetEnd()
		if d.seal == nil {
			d.received += int64(d.data.Remaining())
			d.tracker.SetReceived(d.received)
		}
	}
	switch {
	case d.seal != nil:
		return 0, io.EOF
	case d.data.Remaining() == 0: // a heartbeat
		return 0, nil
	}
	return d.data.Read(p)
}

// sink returns a function that takes the hold on a work's output on the hub. It tells tracker what source does.
func (h *hub) sink(work string, tracker *progress.Tracker) blob.Sink {
	return func(ctx context.Context, hold blob.Hold, shape copywork.Shape) (blob.Conn, int64, error) {
		tracker.BeginWait(progress.Link)
		stream, err := h.bulk.Write(ctx, grpc.WaitForReady(true))
		if err != nil {
			return nil, 0, transferError(err)
		}
		begin := &linkpb.BeginWrite{
			Work:    work,
			Writer:  hold.Writer,
			Attempt: hold.Attempt,
			Try:     hold.Try,
			Shape:   link.EncodeShape(shape),
		}
		conn := upload{stream: stream}
		offset, err := conn.roundTrip(&linkpb.WriteRequest{Message: &linkpb.WriteRequest_Begin{Begin: begin}})
		if !errors.Is(err, copywork.HubUnreachable) {
			tracker.EndWait(progress.Link)
		}
		return conn, offset, err
	}
}

// upload sends a blob's bytes on a Write call. It implements [blob.Conn].
type upload struct {
	stream linkpb.LinkService_WriteClient
}

// roundTrip sends a BeginWrite or an EndWrite, and returns how many bytes the hub says that it has.
func (u upload) roundTrip(req *linkpb.WriteRequest) (int64, error) {
	_ = u.stream.Send(req) // if Send fails, Recv returns the reason
	reply, err := u.stream.Recv()
	return reply.GetOffset(), transferError(err)
}

func (u upload) Send(p []byte) error {
	err := u.stream.SendMsg(grpcx.Data(p))
	if errors.Is(err, io.EOF) { // the hub has ended the call, and Recv returns the reason
		_, err = u.stream.Recv()
	}
	return transferError(err)
}

func (u upload) End(seal blob.Seal) error {
	end := &linkpb.EndWrite{Seal: link.EncodeSeal(seal)}
	_, err := u.roundTrip(&linkpb.WriteRequest{Message: &linkpb.WriteRequest_End{End: end}})
	return err
}

// openerOf returns the key pair that decrypts the environments of commands. The key is derived from the identity, so a
// command that is waiting in the queue can still run after a restart.
func openerOf(identity *enroll.Identity) (secret.Opener, error) {
	seed, err := identity.Derive("sluice environment")
	if err != nil {
		return secret.Opener{}, err
	}
	return secret.NewOpener(seed)
}
