package change

import (
	"archive/tar"
	"context"
	"io"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/delta"
)

// SyncOptions is what the receiver of a sync knows besides its blob.
type SyncOptions struct {
	// Basis identifies the destination directory that was indexed. It is empty if there was none.
	Basis string
	// Accept, if set, is asked about each entry of the tar. An entry that it refuses is left out without a report.
	Accept func(rel string, isDir bool) bool
	// MayDelete lets the tar start with a list of what to delete.
	MayDelete bool
	// Deletions is the list of what to delete, if the receiver has made that list itself.
	Deletions []byte
	// OpenDelta, if set, lets the tar hold deltas. It is given the content of each such entry.
	OpenDelta func(rel string, content io.Reader) (*delta.Reader, error)
}

// syncState is the part of a Staged that only a sync has.
type syncState struct {
	SyncOptions
	// list is the list of what to delete, if that is in memory and not on the disk.
	list []byte
	// noRoom says why a list that came with the tar could not be written to the disk.
	noRoom error
}

// StageSync is [Stage] for the changes of a sync. They are merged into dst, where an entry may replace one of another
// type, and the same plan then carries out the deletions.
func StageSync(
	ctx context.Context,
	v tree.Volume,
	job tree.Job,
	dst copywork.Path,
	p copywork.Placement,
	shape copywork.Shape,
	blob io.Reader,
	opts SyncOptions,
) (*Staged, error) {
	if shape.Format != copywork.FormatTar || p.Replace || !p.Name.IsZero() {
		return nil, copywork.Errorf(copywork.InvalidRequest, "a sync takes a tar of a directory's contents, and merges it")
	}
	if err := v.CheckBasis(dst, opts.Basis); err != nil {
		return nil, v.Wrap("write", dst, err)
	}
	sync := &syncState{SyncOptions: opts, list: opts.Deletions}
	return (&Staged{v: v, job: job, placement: p, shape: shape, sync: sync}).receive(ctx, dst, blob)
}

// accepts reports whether an entry of the tar is to be unpacked. A copy, whose syncState is nil, accepts all entries.
func (s *syncState) accepts(path copywork.Path, hdr *tar.Header) bool {
	return s == nil || s.Accept == nil || s.Accept(tree.Relative(path), hdr.Typeflag == tar.TypeDir)
}

// isDelta reports whether an entry of the tar is a delta that may be applied. A copy has none.
func (s *syncState) isDelta(hdr *tar.Header) bool {
	return s != nil && s.OpenDelta != nil && hdr.Typeflag == delta.TarType
}
