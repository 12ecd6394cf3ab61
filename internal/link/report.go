package link

import (
	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link/linkpb"
)

// Report is how a work ended, as its agent saw it.
type Report struct {
	Receipt     copywork.Receipt `json:"receipt"`
	Incarnation string           `json:"incarnation,omitempty"`
	// Output is the blob that the work wrote.
	Output *blob.Sealed `json:"output,omitempty"`
}

const (
	maxReportedPath = 64 << 10
	maxIncarnation  = 512
)

// Encode returns the report's wire form.
func (r Report) Encode() *linkpb.ReportRequest {
	c := r.Receipt
	out := &linkpb.ReportRequest{
		Work: c.ID, Incarnation: r.Incarnation, Path: []byte(c.Path), Files: c.Files, Bytes: c.Bytes, Deleted: c.Deleted, Sha256: c.SHA256,
		SkippedTotal: c.SkippedTotal, Error: EncodeError(c.Error), Output: encodeBlob(r.Output), Exit: encodeExit(c.Exit),
		Warning: tame(c.Warning),
	}
	for _, s := range c.Skipped {
		out.Skipped = append(out.Skipped, &linkpb.Skip{Path: []byte(s.Path), Reason: string(s.Reason), Detail: tame(s.Detail)})
	}
	return out
}

// DecodeReport bounds everything that a provider says.
func DecodeReport(in *linkpb.ReportRequest) (Report, error) {
	if min(in.GetFiles(), in.GetBytes(), in.GetDeleted(), in.GetSkippedTotal()) < 0 || len(in.GetPath()) > maxReportedPath || !blob.ValidDigest(in.GetSha256()) {
		return Report{}, malformed("report")
	}
	c := copywork.Receipt{ID: in.GetWork(), Path: string(in.GetPath()), Files: in.GetFiles(), Bytes: in.GetBytes(), Deleted: in.GetDeleted(), SHA256: in.GetSha256()}
	skips := make([]copywork.Skip, 0, len(in.GetSkipped()))
	for _, s := range in.GetSkipped() {
		skips = append(skips, copywork.Skip{Path: string(s.GetPath()), Reason: decodeCode(s.GetReason()), Detail: tame(s.GetDetail())})
	}
	c.AddSkips(in.GetSkippedTotal(), skips...)
	c.Error, c.Exit = DecodeError(in.GetError()), decodeExit(in.GetExit())
	c.Warning = tame(in.GetWarning())
	c.End(c.Err())
	output, err := decodeBlob(in.GetOutput())
	if err == nil {
		err = CheckIncarnation(in.GetIncarnation())
	}
	return Report{c, in.GetIncarnation(), output}, err
}

// CheckIncarnation bounds a provider's text for an incarnation.
func CheckIncarnation(s string) error {
	if len(s) > maxIncarnation || s != copywork.Printable(s) {
		return malformed("incarnation")
	}
	return nil
}
