package link

import (
	"io/fs"
	"regexp"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link/linkpb"
)

var generationPattern = regexp.MustCompile(`^[0-9a-z-]{1,64}$`)

var knownFormats = []copywork.Format{
	"",
	copywork.FormatFile,
	copywork.FormatTar,
	copywork.FormatEntries,
	copywork.FormatStreams,
	copywork.FormatIndex,
	copywork.FormatLines,
}

func malformed(what string) error {
	return copywork.Errorf(copywork.InvalidRequest, "the link carried a malformed %s", what)
}

// EncodeShape returns a shape's wire form.
func EncodeShape(s copywork.Shape) *linkpb.Shape {
	out := &linkpb.Shape{Format: string(s.Format), Zstd: s.Zstd, Size: s.Size}
	if s.Mode != nil {
		out.Mode = new(uint32(*s.Mode))
	}
	if !s.ModTime.IsZero() {
		out.Mtime = timestamppb.New(s.ModTime)
	}
	return out
}

// DecodeShape undoes EncodeShape.
func DecodeShape(in *linkpb.Shape) (copywork.Shape, error) {
	s := copywork.Shape{Format: copywork.Format(in.GetFormat()), Zstd: in.GetZstd(), Size: in.GetSize()}
	if in != nil && in.Mode != nil {
		s.Mode = new(fs.FileMode(in.GetMode()).Perm())
	}
	validTime := true
	if mtime := in.GetMtime(); mtime != nil {
		s.ModTime = mtime.AsTime()
		validTime = mtime.IsValid()
	}
	if !slices.Contains(knownFormats, s.Format) || s.Size < 0 || !validTime {
		return copywork.Shape{}, malformed("shape")
	}
	return s, nil
}

// EncodeSeal returns a seal's wire form.
func EncodeSeal(s blob.Seal) *linkpb.Seal {
	return &linkpb.Seal{Generation: s.Generation, Size: s.Size, Sha256: s.SHA256}
}

// DecodeSeal undoes EncodeSeal.
func DecodeSeal(in *linkpb.Seal) (blob.Seal, error) {
	if !generationPattern.MatchString(in.GetGeneration()) || in.GetSize() < 0 || !blob.ValidDigest(in.GetSha256()) {
		return blob.Seal{}, malformed("seal")
	}
	return blob.Seal{Generation: in.GetGeneration(), Size: in.GetSize(), SHA256: in.GetSha256()}, nil
}

// DecodeHold reads the hold and the shape of a BeginWrite.
func DecodeHold(in *linkpb.BeginWrite) (blob.Hold, copywork.Shape, error) {
	hold := blob.Hold{Writer: in.GetWriter(), Attempt: in.GetAttempt(), Try: in.GetTry()}
	shape, err := DecodeShape(in.GetShape())
	if in == nil || !generationPattern.MatchString(hold.Generation()) {
		err = malformed("BeginWrite")
	}
	return hold, shape, err
}

func encodeBlob(b *blob.Sealed) *linkpb.Blob {
	if b == nil {
		return nil
	}
	return &linkpb.Blob{Seal: EncodeSeal(b.Seal), Shape: EncodeShape(b.Shape), Content: b.Content}
}

func decodeBlob(in *linkpb.Blob) (*blob.Sealed, error) {
	if in == nil {
		return nil, nil
	}
	seal, err := DecodeSeal(in.GetSeal())
	if err != nil {
		return nil, err
	}
	b := &blob.Sealed{Seal: seal, Content: in.GetContent()}
	var wantSize int64 // only an inline blob has content
	if b.IsInline() {
		wantSize = b.Size
	}
	if size := int64(len(b.Content)); size != wantSize || size >= blob.InlineSize {
		return nil, malformed("blob")
	}
	b.Shape, err = DecodeShape(in.GetShape())
	return b, err
}
