package pack

import (
	"archive/tar"
	"context"
	"io"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/delta"
	"example.com/sluice/internal/tree/internal/record"
)

// Subset narrows a directory to what a sync sends.
type Subset struct {
	// Pick reports whether the entry at rel is sent. Nothing below a directory that it refuses is visited.
	Pick func(rel string) bool
	// Deletions, if set, is the list of what to delete. It becomes the first entry of the tar.
	Deletions []byte
	// Delta, if set, returns what is to be sent in place of the open file at rel, or nil to send the file whole.
	Delta func(rel string, info tree.Info) Delta
}

// Delta is the content of a tar entry from which the receiver can rebuild a file.
type Delta interface {
	EncodedSize() int64
	Send(ctx context.Context, job tree.Job, w io.Writer, file io.ReaderAt) error
}

// deltaFor returns nil if the file at rel is sent whole. Otherwise it turns hdr into the header of the delta.
func (s Subset) deltaFor(rel string, info tree.Info, hdr *tar.Header) Delta {
	if s.Delta == nil {
		return nil
	}
	d := s.Delta(rel, info)
	if d != nil {
		hdr.Typeflag = delta.TarType
		hdr.Size = d.EncodedSize()
	}
	return d
}

// OpenSubset is [Open] for a part of the directory item.
func OpenSubset(ctx context.Context, sel copywork.Selection, item Item, subset Subset) (*Source, error) {
	s, err := Open(ctx, sel, item)
	if err != nil {
		return nil, err
	}
	s.subset = subset
	return s, nil
}

func (p *packer) sendDeletions() error {
	if p.subset.Deletions == nil {
		return nil
	}
	err := p.writeHeaders(
		&tar.Header{Typeflag: tar.TypeReg, Name: record.DeletionsEntry, Size: int64(len(p.subset.Deletions))},
	)
	if err == nil {
		_, err = p.tar.Write(p.subset.Deletions)
	}
	return err
}
