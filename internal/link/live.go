package link

import (
	"regexp"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/live"
)

// EncodeCall returns a live call's wire form.
func EncodeCall(call live.Call) *linkpb.LiveCall {
	return &linkpb.LiveCall{
		Work:       encodeWork(call.Work),
		Credit:     live.InitialCredit,
		MaxEntries: call.MaxEntries,
		Target:     encodeTarget(call.Target),
	}
}

// DecodeCall undoes [EncodeCall]. The work's id is filled in even on failure, so that the refusal can name the call.
func DecodeCall(in *linkpb.LiveCall) (live.Call, error) {
	work, err := decodeWork(in.GetWork())
	return live.Call{Work: work, MaxEntries: max(in.GetMaxEntries(), 0), Target: decodeTarget(in.GetTarget())}, err
}

// EncodeControl returns the wire form of a live call's credit, input or cancellation.
func EncodeControl(control live.Control) *linkpb.LiveControl {
	return &linkpb.LiveControl{
		Work:   control.Work,
		Credit: control.Credit,
		Cancel: control.Cancel,
		Input:  control.Input.Data,
		Eof:    control.Input.EOF,
		Ack:    control.Input.Ack,
		Resize: encodeTerminalSize(control.Input.Resize),
	}
}

// DecodeControl undoes [EncodeControl].
func DecodeControl(in *linkpb.LiveControl) live.Control {
	input := live.Input{
		Data:   in.GetInput(),
		EOF:    in.GetEof(),
		Ack:    in.GetAck(),
		Resize: decodeTerminalSize(in.GetResize()),
	}
	return live.Control{Work: in.GetWork(), Credit: in.GetCredit(), Cancel: in.GetCancel(), Input: input}
}

// EncodeReply returns a live reply's wire form, which shares the reply's data.
func EncodeReply(reply live.Reply) *linkpb.LiveReply {
	out := &linkpb.LiveReply{Work: reply.Work, Data: reply.Data}
	if head := reply.Head; head != nil {
		out.Head = &linkpb.LiveHead{
			Shape:       EncodeShape(head.Shape),
			Etag:        head.ETag,
			Sha256:      head.SHA256,
			Offset:      head.Offset,
			Length:      head.Length,
			Partial:     head.Partial,
			NotModified: head.NotModified,
			Resolved:    encodeResolved(head.Resolved),
		}
	}
	if end := reply.End; end != nil {
		out.Skipped = encodeSkips(end.Skipped)
		out.Limits = end.Limits
		out.End = &linkpb.LiveEnd{
			Files:        end.Files,
			Bytes:        end.Bytes,
			Sha256:       end.SHA256,
			SkippedTotal: end.SkippedTotal,
			Resolved:     encodeResolved(end.Resolved),
			Error:        EncodeError(end.Error),
		}
	}
	return out
}

// DecodeReply undoes [EncodeReply]. A provider is not trusted, so every value is checked or bounded.
func DecodeReply(in *linkpb.LiveReply) (reply live.Reply, err error) {
	reply = live.Reply{Work: in.GetWork(), Data: in.GetData()}
	if in.GetHead() != nil {
		reply.Head, err = decodeHead(in.GetHead())
	}
	if err == nil && in.GetEnd() != nil {
		reply.End, err = decodeEnd(in)
	}
	return reply, err
}

var etagPattern = regexp.MustCompile(`^[0-9a-z-]{0,100}$`)

func decodeHead(in *linkpb.LiveHead) (*live.Head, error) {
	shape, err := DecodeShape(in.GetShape())
	head := &live.Head{
		Shape:       shape,
		ETag:        in.GetEtag(),
		SHA256:      in.GetSha256(),
		Offset:      in.GetOffset(),
		Length:      in.GetLength(),
		Partial:     in.GetPartial(),
		NotModified: in.GetNotModified(),
		Resolved:    decodeResolved(in.GetResolved()),
	}
	withinFile := head.Offset >= 0 && head.Length >= 0 && head.Length <= shape.Size-head.Offset
	selectsBytes := head.Partial && withinFile || head.Offset == 0 && head.Length == shape.Size
	wellFormed := etagPattern.MatchString(head.ETag) && blob.ValidDigest(head.SHA256)
	if err != nil || shape.Zstd || !selectsBytes || !wellFormed {
		return nil, malformed("head of a live reply")
	}
	return head, nil
}

func decodeEnd(in *linkpb.LiveReply) (*copywork.Receipt, error) {
	const maxLimits = 16
	end := in.GetEnd()
	hasNegativeCount := min(end.GetFiles(), end.GetBytes(), end.GetSkippedTotal()) < 0
	if hasNegativeCount || !blob.ValidDigest(end.GetSha256()) || len(in.GetLimits()) > maxLimits {
		return nil, malformed("end of a live reply")
	}
	receipt := &copywork.Receipt{
		Files:    end.GetFiles(),
		Bytes:    end.GetBytes(),
		SHA256:   end.GetSha256(),
		Resolved: decodeResolved(end.GetResolved()),
		Error:    DecodeError(end.GetError()),
	}
	for _, limit := range in.GetLimits() {
		if !codePattern.MatchString(limit) {
			return nil, malformed("name of a limit")
		}
		receipt.Limits = append(receipt.Limits, limit)
	}
	receipt.AddSkips(end.GetSkippedTotal(), decodeSkips(in.GetSkipped())...)
	receipt.End(receipt.Err()) // derives the state from the error
	return receipt, nil
}
