package pack

import (
	"archive/tar"
	"context"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree/internal/record"
)

// Subset narrows a directory to what a sync sends.
type Subset struct {
	// Pick reports whether the entry at rel is sent. Nothing below a directory that it refuses is visited.
	Pick func(rel string) bool
	// Deletions, if set, is the list of what to delete. It becomes the first entry of the tar.
	Deletions []byte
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
