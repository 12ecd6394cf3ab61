package link

import (
	"errors"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link/linkpb"
)

// Input says how much of a work's input blob has reached the hub.
type Input = linkpb.Input

// The states of an input.
const (
	// InputReady means that the hub has the whole blob, or that the work needs none.
	InputReady = linkpb.Input_INPUT_UNSPECIFIED
	// InputWaiting means that the hub is waiting for the caller's bytes.
	InputWaiting = linkpb.Input_INPUT_WAITING
	// InputFlowing means that the caller is uploading the blob.
	InputFlowing = linkpb.Input_INPUT_FLOWING
)

// Offer is a work together with its state on the hub. The hub sends a work's offer again when that state changes.
type Offer struct {
	Work copywork.Work
	// Seq is the work's place in the order of its provider's work.
	Seq   int64
	Input Input
	// Staged says that the work must run before all work of its sandbox that has a higher Seq.
	Staged bool
	// Cancel asks the agent to cancel the work.
	Cancel bool
	// SkipGrace asks the agent to kill a canceled command at once.
	SkipGrace bool
	// Background says that the work is a process that needs no caller.
	Background bool
	// Inline is the work's input, if that is small enough to travel with the offer.
	Inline *blob.Sealed
	// Bundle is set if the work's input is a bundle that the agent may cache.
	Bundle Bundle
}

// Encode returns the offer's wire form.
func (o Offer) Encode() *linkpb.Offer {
	return &linkpb.Offer{
		Work:       encodeWork(o.Work),
		Seq:        o.Seq,
		Input:      o.Input,
		Staged:     o.Staged,
		Cancel:     o.Cancel,
		Background: o.Background,
		SkipGrace:  o.SkipGrace,
		Inline:     encodeBlob(o.Inline),
		Bundle:     encodeBundle(o.Bundle),
	}
}

// DecodeOffer undoes [Offer.Encode], and repeats every check that the hub should have made. The work's id is filled in
// even on failure, so that the agent's refusal can name the work.
func DecodeOffer(in *linkpb.Offer) (Offer, error) {
	work, workErr := decodeWork(in.GetWork())
	inline, inlineErr := decodeBlob(in.GetInline())
	bundle, bundleErr := decodeBundle(in.GetBundle())
	offer := Offer{
		Work:       work,
		Seq:        in.GetSeq(),
		Input:      in.GetInput(),
		Staged:     in.GetStaged(),
		Cancel:     in.GetCancel(),
		Background: in.GetBackground(),
		SkipGrace:  in.GetSkipGrace(),
		Inline:     inline,
		Bundle:     bundle,
	}
	return offer, errors.Join(workErr, inlineErr, bundleErr)
}

func decodeWork(in *linkpb.CopyWork) (copywork.Work, error) {
	request, requestErr := decodeRequest(in)
	work := copywork.Work{
		ID:          in.GetId(),
		Sandbox:     in.GetSandbox(),
		Incarnation: in.GetIncarnation(),
		Queue:       in.GetQueue(),
		Expires:     in.GetExpires().AsTime(),
		Request:     request,
		RequestID:   copywork.Printable(in.GetRequestId()),
	}
	return work, errors.Join(
		copywork.CheckLabel("work id", work.ID),
		copywork.CheckLabel("sandbox name", work.Sandbox),
		requestErr,
		request.Check(),
	)
}

func encodeWork(work copywork.Work) *linkpb.CopyWork {
	request := work.Request
	return &linkpb.CopyWork{
		Id:          work.ID,
		Sandbox:     work.Sandbox,
		Incarnation: work.Incarnation,
		Queue:       work.Queue,
		Expires:     timestamppb.New(work.Expires),
		RequestId:   work.RequestID,

		Kind:      string(request.Kind),
		Path:      []byte(request.Path.String()),
		To:        []byte(request.To.String()),
		Recursive: request.Recursive,
		MaxBytes:  request.MaxBytes,
		Shape:     EncodeShape(request.Shape),
		Selection: encodeSelection(request.Selection),
		Placement: encodePlacement(request.Placement),
		Sync:      encodeSync(request.Sync),
		Command:   encodeCommand(request.Command),

		FollowLinks: request.FollowLinks,
		Condition:   &linkpb.Condition{IfMatch: request.Condition.IfMatch, IfNoneMatch: request.Condition.IfNoneMatch},
		Read:        encodeRead(request.Read),
		Search:      encodeSearch(request.Search),
		Within:      encodePaths(request.Within),
	}
}

func encodePaths(paths []copywork.Path) (out [][]byte) {
	for _, path := range paths {
		out = append(out, []byte(path.String()))
	}
	return out
}

func decodePaths(in [][]byte) (paths []copywork.Path, err error) {
	for _, text := range in {
		path, err := copywork.ParsePath(string(text))
		if err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// decodeRequest returns as much of the request as it can, even with an error.
func decodeRequest(in *linkpb.CopyWork) (copywork.Request, error) {
	path, pathErr := copywork.ParsePath(string(in.GetPath()))
	to, toErr := copywork.ParsePath(string(in.GetTo()))
	shape, shapeErr := DecodeShape(in.GetShape())
	placement, placementErr := decodePlacement(in.GetPlacement())
	within, withinErr := decodePaths(in.GetWithin())
	request := copywork.Request{
		Kind:      copywork.Kind(in.GetKind()),
		Path:      path,
		To:        to,
		Recursive: in.GetRecursive(),
		MaxBytes:  in.GetMaxBytes(),
		Shape:     shape,
		Selection: decodeSelection(in.GetSelection()),
		Placement: placement,
		Sync:      decodeSync(in.GetSync()),
		Command:   decodeCommand(in.GetCommand()),

		FollowLinks: in.GetFollowLinks(),
		Condition: copywork.Condition{
			IfMatch:     in.GetCondition().GetIfMatch(),
			IfNoneMatch: in.GetCondition().GetIfNoneMatch(),
		},
		Read:   decodeRead(in.GetRead()),
		Search: decodeSearch(in.GetSearch()),
		Within: within,
	}
	return request, errors.Join(pathErr, toErr, shapeErr, placementErr, withinErr)
}

func encodeSelection(s copywork.Selection) *linkpb.Selection {
	return &linkpb.Selection{
		Format:      string(s.Format),
		Directory:   s.Directory,
		Named:       s.Named,
		Include:     s.Include,
		Exclude:     s.Exclude,
		AllowEmpty:  s.AllowEmpty,
		RegularOnly: s.RegularOnly,
		BestEffort:  s.BestEffort,
		Strict:      s.Strict,
		Compress:    string(s.Compress),
		Measure:     s.Measure,
		MaxDepth:    int64(s.MaxDepth),
		Gitignore:   s.GitIgnore,
	}
}

func decodeSelection(in *linkpb.Selection) copywork.Selection {
	return copywork.Selection{
		Format:      copywork.Format(in.GetFormat()),
		Directory:   in.GetDirectory(),
		Named:       in.GetNamed(),
		Include:     in.GetInclude(),
		Exclude:     in.GetExclude(),
		AllowEmpty:  in.GetAllowEmpty(),
		RegularOnly: in.GetRegularOnly(),
		BestEffort:  in.GetBestEffort(),
		Strict:      in.GetStrict(),
		Compress:    copywork.Compression(in.GetCompress()),
		Measure:     in.GetMeasure(),
		MaxDepth:    int(in.GetMaxDepth()),
		GitIgnore:   in.GetGitignore(),
	}
}

func encodeSync(s copywork.Sync) *linkpb.Sync {
	return &linkpb.Sync{
		Checksum:  s.Checksum,
		Delete:    s.Delete,
		Basis:     s.Basis,
		Wanted:    s.Wanted,
		Only:      s.Only,
		BlockSize: s.BlockSize,
		Delta:     s.Delta,
		Ranges:    s.Ranges,
	}
}

func decodeSync(in *linkpb.Sync) copywork.Sync {
	return copywork.Sync{
		Checksum:  in.GetChecksum(),
		Delete:    in.GetDelete(),
		Basis:     in.GetBasis(),
		Wanted:    in.GetWanted(),
		Only:      in.GetOnly(),
		BlockSize: in.GetBlockSize(),
		Delta:     in.GetDelta(),
		Ranges:    in.GetRanges(),
	}
}

func encodePlacement(p copywork.Placement) *linkpb.Placement {
	out := &linkpb.Placement{
		Name:      []byte(p.Name.String()),
		Directory: p.Directory,
		Replace:   p.Replace,
		Private:   p.Private,
		Strict:    p.Strict,
		NoFsync:   p.NoFsync,
	}
	if p.Owner != nil {
		out.Owner = &linkpb.Owner{Uid: p.Owner.UID, Gid: p.Owner.GID}
	}
	return out
}

func decodePlacement(in *linkpb.Placement) (copywork.Placement, error) {
	name, err := copywork.ParseName(string(in.GetName()))
	placement := copywork.Placement{
		Name:      name,
		Directory: in.GetDirectory(),
		Replace:   in.GetReplace(),
		Private:   in.GetPrivate(),
		Strict:    in.GetStrict(),
		NoFsync:   in.GetNoFsync(),
	}
	if owner := in.GetOwner(); owner != nil {
		placement.Owner = &copywork.Owner{UID: owner.GetUid(), GID: owner.GetGid()}
	}
	return placement, err
}

func encodeRead(r copywork.Read) *linkpb.ReadOptions {
	return &linkpb.ReadOptions{
		Unit:     string(r.Span.Unit),
		Skip:     r.Span.Skip,
		Count:    r.Span.Count,
		FromEnd:  r.Span.FromEnd,
		IfRange:  r.IfRange,
		Digest:   string(r.Digest),
		HeadOnly: r.HeadOnly,
		Follow:   r.Follow,
		Cursor:   r.Cursor,
	}
}

func decodeRead(in *linkpb.ReadOptions) copywork.Read {
	return copywork.Read{
		Span: copywork.Span{
			Unit:    copywork.Unit(in.GetUnit()),
			Skip:    in.GetSkip(),
			Count:   in.GetCount(),
			FromEnd: in.GetFromEnd(),
		},
		IfRange:  in.GetIfRange(),
		Digest:   copywork.Digest(in.GetDigest()),
		HeadOnly: in.GetHeadOnly(),
		Follow:   in.GetFollow(),
		Cursor:   in.GetCursor(),
	}
}

func encodeSearch(s copywork.Search) *linkpb.Search {
	return &linkpb.Search{
		Pattern:    []byte(s.Pattern),
		Fixed:      s.Fixed,
		IgnoreCase: s.IgnoreCase,
		Context:    int64(s.Context),
		MaxCount:   int64(s.MaxCount),
		Limit:      int64(s.Limit),
	}
}

func decodeSearch(in *linkpb.Search) copywork.Search {
	return copywork.Search{
		Pattern:    string(in.GetPattern()),
		Fixed:      in.GetFixed(),
		IgnoreCase: in.GetIgnoreCase(),
		Context:    int(in.GetContext()),
		MaxCount:   int(in.GetMaxCount()),
		Limit:      int(in.GetLimit()),
	}
}
