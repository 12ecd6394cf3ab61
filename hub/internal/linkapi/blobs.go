package linkapi

import (
	"context"
	"errors"
	"io"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/grpcx"
	"example.com/sluice/internal/link/linkpb"
)

// heartbeatInterval is how often a Read that waits for bytes sends an empty message.
const heartbeatInterval = 5 * time.Second

// Read streams a work's input to its provider, even while the caller is still uploading it.
func (s *service) Read(req *linkpb.ReadRequest, stream linkpb.LinkService_ReadServer) error {
	ctx := stream.Context()
	err := runUntilDone(ctx, func() error { return s.sendInput(ctx, req, stream) })
	return s.Broker.ExplainToProvider(ctx, req.GetWork(), err)
}

// sendInput sends a BeginRead, then the blob's bytes, and then its seal.
func (s *service) sendInput(ctx context.Context, req *linkpb.ReadRequest, stream linkpb.LinkService_ReadServer) error {
	heartbeat := func() error { return stream.Send(&linkpb.ReadResponse{}) }
	reader, err := blob.WithHeartbeat(ctx, heartbeatInterval, heartbeat, func(ctx context.Context) (*spool.Reader, error) {
		return s.Broker.ReadInput(ctx, providerOf(ctx), req.GetWork(), req.GetGeneration(), req.GetOffset())
	})
	if err != nil {
		return err
	}
	defer reader.Close()

	begin := &linkpb.BeginRead{Generation: reader.Generation, Shape: link.EncodeShape(reader.Shape)}
	if err := stream.Send(&linkpb.ReadResponse{Message: &linkpb.ReadResponse_Begin{Begin: begin}}); err != nil {
		return err
	}
	sendData := func(p []byte) error { return stream.SendMsg(grpcx.Data(p)) }
	var pace blob.Pace
	for {
		data, err := blob.WithHeartbeat(ctx, heartbeatInterval, heartbeat, reader.Next)
		if errors.Is(err, io.EOF) {
			seal := link.EncodeSeal(reader.Seal())
			return stream.Send(&linkpb.ReadResponse{Message: &linkpb.ReadResponse_End{End: seal}})
		}
		if err != nil {
			return err
		}
		for len(data) > 0 {
			n, err := pace.Send(data, sendData)
			if err != nil {
				return err
			}
			data = data[n:]
		}
	}
}

// Write takes the hold on a work's output, and stores the bytes that the provider sends.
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
	writer, err := s.Broker.BeginWrite(ctx, providerOf(ctx), id, hold, shape)
	if err != nil {
		return s.Broker.ExplainToProvider(ctx, id, err)
	}
	err = runUntilDone(writer.Context(), func() error { return receiveOutput(writer, stream) })
	writer.End()
	if err != nil {
		return s.Broker.ExplainToProvider(ctx, id, err)
	}
	return stream.Send(&linkpb.WriteResponse{Offset: writer.Status().Size})
}

// receiveOutput tells the provider where to resume, and appends the bytes that follow. It returns nil once the provider
// has sent an EndWrite and the hub has every byte.
func receiveOutput(writer spool.Writer, stream linkpb.LinkService_WriteServer) error {
	if err := stream.Send(&linkpb.WriteResponse{Offset: writer.Status().Size}); err != nil {
		return err
	}
	for {
		var req linkpb.WriteRequest
		received := grpcx.Received{Message: &req}
		err := stream.RecvMsg(&received)
		if errors.Is(err, io.EOF) {
			return copywork.Errorf(copywork.InvalidRequest, "the stream ended without an EndWrite")
		}
		if err != nil {
			return err
		}
		if end := req.GetEnd(); end != nil {
			if end.GetSeal().GetSize() != writer.Status().Size {
				return blob.ErrStale
			}
			return writer.Flush()
		}
		if err := appendAll(writer, received.Data()); err != nil {
			return err
		}
	}
}

func appendAll(writer spool.Writer, data *grpcx.DataReader) error {
	defer data.Close()
	chunk := blob.GetChunk()
	defer blob.PutChunk(chunk)
	for data.Remaining() > 0 {
		n, _ := data.Read(chunk[:]) // the bytes are in memory, so reading cannot fail
		if err := writer.Append(chunk[:n]); err != nil {
			return err
		}
	}
	return nil
}
