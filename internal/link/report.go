package link

import (
	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link/linkpb"
)

// Report is how a work ended, as its agent saw it. The agent's queue stores reports as JSON.
type Report struct {
	Receipt     copywork.Receipt `json:"receipt"`
	Incarnation string           `json:"incarnation,omitempty"`
	// Output is the blob that the work wrote.
	Output *blob.Sealed `json:"output,omitempty"`
}

const (
	maxReportedPathSize = 64 << 10
	maxIncarnationSize  = 512
)

// Encode returns the report's wire form.
func (r Report) Encode() *linkpb.ReportRequest {
	receipt := r.Receipt
	return &linkpb.ReportRequest{
		Work:         receipt.ID,
		Incarnation:  r.Incarnation,
		Path:         []byte(receipt.Path),
		Files:        receipt.Files,
		Bytes:        receipt.Bytes,
		Deleted:      receipt.Deleted,
		Sha256:       receipt.SHA256,
		SkippedTotal: receipt.SkippedTotal,
		Error:        EncodeError(receipt.Error),
		Output:       encodeBlob(r.Output),
		Exit:         encodeExit(receipt.Exit),
		Warning:      sanitize(receipt.Warning),
		Resolved:     encodeResolved(receipt.Resolved),
		Skipped:      encodeSkips(receipt.Skipped),
	}
}

func encodeResolved(path *copywork.Path) []byte {
	if path == nil {
		return nil
	}
	return []byte(path.String())
}

// decodeResolved returns nil for a path that is absent or malformed.
func decodeResolved(in []byte) *copywork.Path {
	path, err := copywork.ParsePath(string(in))
	if err != nil || len(in) == 0 || len(in) > maxReportedPathSize {
		return nil
	}
	return &path
}

func encodeSkips(skips []copywork.Skip) (out []*linkpb.Skip) {
	for _, skip := range skips {
		out = append(out, &linkpb.Skip{
			Path:   []byte(skip.Path),
			Reason: string(skip.Reason),
			Detail: sanitize(skip.Detail),
		})
	}
	return out
}

// DecodeReport undoes [Report.Encode]. A provider is not trusted, so every value is checked or bounded.
func DecodeReport(in *linkpb.ReportRequest) (Report, error) {
	hasNegativeCount := min(in.GetFiles(), in.GetBytes(), in.GetDeleted(), in.GetSkippedTotal()) < 0
	if hasNegativeCount || len(in.GetPath()) > maxReportedPathSize || !blob.ValidDigest(in.GetSha256()) {
		return Report{}, malformed("report")
	}
	receipt := copywork.Receipt{
		ID:       in.GetWork(),
		Path:     string(in.GetPath()),
		Files:    in.GetFiles(),
		Bytes:    in.GetBytes(),
		Deleted:  in.GetDeleted(),
		SHA256:   in.GetSha256(),
		Error:    DecodeError(in.GetError()),
		Exit:     decodeExit(in.GetExit()),
		Warning:  sanitize(in.GetWarning()),
		Resolved: decodeResolved(in.GetResolved()),
	}
	receipt.AddSkips(in.GetSkippedTotal(), decodeSkips(in.GetSkipped())...)
	receipt.End(receipt.Err()) // derives the state from the error

	output, err := decodeBlob(in.GetOutput())
	if err == nil {
		err = CheckIncarnation(in.GetIncarnation())
	}
	return Report{Receipt: receipt, Incarnation: in.GetIncarnation(), Output: output}, err
}

func decodeSkips(in []*linkpb.Skip) []copywork.Skip {
	skips := make([]copywork.Skip, 0, len(in))
	for _, skip := range in {
		skips = append(skips, copywork.Skip{
			Path:   string(skip.GetPath()),
			Reason: decodeCode(skip.GetReason()),
			Detail: sanitize(skip.GetDetail()),
		})
	}
	return skips
}

// CheckIncarnation refuses an incarnation that is too long, or that is not safe to print.
func CheckIncarnation(s string) error {
	if len(s) > maxIncarnationSize || s != copywork.Printable(s) {
		return malformed("incarnation")
	}
	return nil
}
