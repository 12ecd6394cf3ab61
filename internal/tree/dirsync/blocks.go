package dirsync

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/delta"
	"example.com/sluice/internal/tree/internal/record"
)

// An index whose request has a block size follows the record of each file with the file's blocks. With Checksum, the
// file's SHA-256 comes after those.

// maxBlocks bounds the blocks of one index, and so the client's memory. A file whose list is cut off is sent whole.
const maxBlocks = 1 << 20

var errTooManyBlocks = copywork.Errorf(copywork.LimitExceeded, "the index lists more than the limit of %d blocks",
	maxBlocks)

// emitBlocks lists the blocks of the file that r describes. A file that cannot be opened, or that shrinks, gets an
// incomplete list or none.
func (s *scanner) emitBlocks(ctx context.Context, in level, rel string, r record.Record) error {
	if r.Size < delta.MinBlock || s.blocks == maxBlocks {
		return nil
	}
	if err := s.meter.AddBytes(r.Size); err != nil {
		return copywork.AsError(err).Within("at " + rel)
	}
	file, _, err := in.dir.Open(r.Name)
	if err != nil {
		return transient.Only(err)
	}
	defer file.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// The SHA-256 takes longer than all else, so it gets a core of its own.
	sum := sha256.New()
	hashed := make(chan error, 1)
	if s.req.Sync.Checksum {
		go func() { hashed <- tree.CopyContent(ctx, s.job, sum, file, r.Size) }()
	} else {
		hashed <- nil
	}
	listErr := s.listBlocks(ctx, io.NewSectionReader(file, 0, r.Size), in.depth)
	if listErr != nil {
		stop()
	}
	switch hashErr := <-hashed; {
	case errors.Is(listErr, errTooManyBlocks), listErr == nil && errors.Is(hashErr, tree.ErrShrank):
		return nil
	case listErr != nil:
		return s.v.Explain(rel, listErr)
	case hashErr != nil:
		return s.v.Explain(rel, hashErr)
	case s.req.Sync.Checksum:
		return s.emit(in.depth, record.Record{Kind: record.Digest, Text: string(sum.Sum(nil))})
	}
	return nil
}

func (s *scanner) listBlocks(ctx context.Context, file io.Reader, depth int) error {
	var list []byte
	flush := func() error {
		text := string(list)
		list = list[:0]
		return s.emit(depth, record.Record{Kind: record.Blocks, Text: text})
	}
	err := s.lister.List(ctx, file, func(block delta.Block) error {
		if s.blocks == maxBlocks {
			return errTooManyBlocks
		}
		s.blocks++
		list = block.Append(list)
		if len(list) < record.MaxText/2 {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

// readContent adds a Blocks or Digest record to the last of the nodes before it, which must be a file.
func (x *Index) readContent(before []node, rec record.Record) error {
	if len(before) == 0 || before[len(before)-1].Kind != record.File {
		return record.ErrMalformed
	}
	n := &before[len(before)-1]
	if n.content == nil {
		n.content = &delta.File{Size: n.Size}
	}
	if rec.Kind == record.Digest {
		n.content.SHA256 = rec.Text
		return nil
	}
	blocks, err := delta.DecodeBlocks(n.content.Blocks, []byte(rec.Text))
	if err != nil {
		return err
	}
	x.blocks += len(blocks) - len(n.content.Blocks)
	if x.blocks > maxBlocks {
		return errTooManyBlocks
	}
	n.content.Blocks = blocks
	return nil
}
