package linkapi

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/mem"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
)

func (s *service) Read(req *linkpb.ReadRequest, stream linkpb.LinkService_ReadServer) error {
	ctx := stream.Context()
	err := until(ctx, func() error { return s.read(ctx, req, stream) })
	return s.Broker.ExplainToProvider(ctx, req.GetWork(), err)
}

func (s *service) read(ctx context.Context, req *linkpb.ReadRequest, stream linkpb.LinkService_ReadServer) error {
	const heartbeat = 5 * time.Second
	beat := func() error { return stream.Send(&linkpb.ReadResponse{}) }
	r, err := blob.Beating(ctx, heartbeat, beat, func(ctx context.Context) (*spool.Reader, error) {
		return s.Broker.ReadInput(ctx, providerOf(ctx), req.GetWork(), req.GetGeneration(), req.GetOffset())
	})
	if err != nil {
		return err
	}
	defer r.Close()
	err = stream.Send(&linkpb.ReadResponse{Message: &linkpb.ReadResponse_Begin{Begin: &linkpb.BeginRead{Generation: r.Generation, Shape: link.EncodeShape(r.Shape)}}})
	var pace blob.Pace
	for err == nil {
		var data []byte
		data, err = blob.Beating(ctx, heartbeat, beat, r.Next)
		if errors.Is(err, io.EOF) {
			return stream.Send(&linkpb.ReadResponse{Message: &linkpb.ReadResponse_End{End: link.EncodeSeal(r.Seal())}})
		}
		for err == nil && len(data) > 0 {
			var n int
			n, err = pace.Send(data, func(p []byte) error { return stream.SendMsg(link.Data(p)) })
			data = data[n:]
		}
	}
	return err
}

func (s *service) Write(stream linkpb.LinkService_WriteServer) error {
	ctx := stream.Context()
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	hold, shape, err := link.DecodeHold(first.GetBegin())
	if err != nil {
		return err
	}
	id := first.GetBegin().GetWork()
	w, err := s.Broker.BeginWrite(ctx, providerOf(ctx), id, hold, shape)
	if err != nil {
		return s.Broker.ExplainToProvider(ctx, id, err)
	}
	err = until(w.Context(), func() error { return write(w, stream) })
	w.End()
	if err != nil {
		return s.Broker.ExplainToProvider(ctx, id, err)
	}
	return stream.Send(&linkpb.WriteResponse{Offset: w.Status().Size})
}

// write returns nil once the sender has ended the blob, and the hub has it all.
func write(w spool.Writer, stream linkpb.LinkService_WriteServer) error {
	err := stream.Send(&linkpb.WriteResponse{Offset: w.Status().Size})
	for err == nil {
		var in linkpb.WriteRequest
		piece := link.Piece{Message: &in}
		err = stream.RecvMsg(&piece)
		switch {
		case errors.Is(err, io.EOF):
			return copywork.Errorf(copywork.InvalidRequest, "the stream ended without an EndWrite")
		case err != nil:
		case in.GetEnd() == nil:
			err = appendAll(w, piece.Bytes())
		case in.GetEnd().GetSeal().GetSize() != w.Status().Size:
			return blob.ErrStale
		default:
			return w.Flush()
		}
	}
	return err
}

func appendAll(w spool.Writer, data *mem.Reader) (err error) {
	defer data.Close()
	chunk := blob.GetChunk()
	defer blob.PutChunk(chunk)
	for err == nil && data.Remaining() > 0 {
		n, _ := data.Read(chunk[:]) // it is all in memory
		err = w.Append(chunk[:n])
	}
	return err
}
