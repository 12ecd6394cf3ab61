package listing

import (
	"context"
	"encoding/json"
	"io"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/etag"
)

// Stat describes one path. A symlink is described, not followed.
type Stat struct {
	volume tree.Volume
	req    copywork.Request
	entry  tree.Entry
	// file is nil unless the path is a regular file that could be opened.
	file *etag.File
}

// OpenStat looks at the request's path. The caller must Close the result.
func OpenStat(ctx context.Context, v tree.Volume, req copywork.Request) (*Stat, error) {
	s := &Stat{volume: v, req: req}
	if err := s.open(ctx); err != nil {
		return nil, v.Wrap("read", req.Path, err)
	}
	return s, nil
}

func (s *Stat) open(ctx context.Context) (err error) {
	s.entry, err = find(s.volume, s.req)
	if err != nil || !s.entry.Mode.IsRegular() && !s.wantsDigest() {
		return err
	}
	s.file, err = etag.Open(ctx, s.volume, s.req.Path)
	switch {
	case err == nil:
		s.entry.Info = s.file.Info
	case !s.wantsDigest() && !transient.Is(err) && ctx.Err() == nil:
		return nil // A file that cannot be read can still be described. It has no ETag.
	}
	return err
}

func (s *Stat) wantsDigest() bool { return s.req.Read.Digest != "" }

// Close releases the file.
func (s *Stat) Close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}

// IsBrief reports whether Send has no large file to hash.
func (s *Stat) IsBrief() bool { return !s.wantsDigest() || s.file.SHA256 != "" }

// Send is Write for a live call.
func (s *Stat) Send(ctx context.Context, job tree.Job, out live.Output) error {
	out.Begin(live.Head{Shape: copywork.Shape{Format: copywork.FormatEntries}})
	return s.Write(ctx, job, out)
}

// Write writes the one [copywork.Entry] that describes the path.
func (s *Stat) Write(ctx context.Context, job tree.Job, w io.Writer) error {
	entry := describe(job, s.req.Path.String(), s.entry)
	if s.file != nil {
		entry.ETag = s.file.ETag
	}
	if s.wantsDigest() {
		if err := s.file.Digest(ctx); err != nil {
			return s.volume.Wrap("read", s.req.Path, err)
		}
		entry.SHA256 = s.file.SHA256
	}
	return json.NewEncoder(w).Encode(entry)
}
