package delta

import (
	"context"
	"encoding/binary"
	"errors"
	"io"

	chunkers "github.com/PlakarKorp/go-cdc-chunkers"
	_ "github.com/PlakarKorp/go-cdc-chunkers/chunkers/jc" // It registers the algorithm.
	"github.com/zeebo/xxh3"

	"example.com/sluice/copywork"
)

const (
	// MinBlock is the least size of a block, unless that is a file's last. No shorter file gets a delta.
	MinBlock = 4 << 10

	// The average size of blocks is a power of two between these bounds.
	minBlockSize = 16 << 10
	maxBlockSize = 256 << 10
	// spread is the factor by which a block may be shorter or longer than the average.
	spread = 2

	// algorithm decides where blocks end. Both sides must use the same one, or they find no block in common.
	algorithm = "jc-v1.0.0"

	encodedBlockSize = 4 + 16
)

// Block describes a run of a file's bytes. Its hash need not resist an attacker, because a false match only makes the
// check of the whole file's SHA-256 fail.
type Block struct {
	Size uint32
	Hash [16]byte
}

// BlockSizeFor returns the average block size for files of this total size. Short blocks make the lists long, and long
// blocks make each change costly. The sum of the two is lowest near the square root.
func BlockSizeFor(total int64) int64 {
	size := int64(minBlockSize)
	for size < maxBlockSize && size*size/(encodedBlockSize/2) < total {
		size *= 2
	}
	return size
}

// Lister cuts files into blocks, one file at a time.
type Lister struct{ chunker *chunkers.Chunker }

// NewLister returns a lister whose blocks have about this size. It holds a buffer of eight times that size.
func NewLister(blockSize int64) (*Lister, error) {
	if blockSize < minBlockSize || blockSize > maxBlockSize || blockSize&(blockSize-1) != 0 {
		const message = "the block size must be a power of two from %d to %d, not %d"
		return nil, copywork.Errorf(copywork.InvalidRequest, message, minBlockSize, maxBlockSize, blockSize)
	}
	size := int(blockSize)
	// The library skips MinSize bytes unread, and then finds a cut after about the power of two below NormalSize.
	options := &chunkers.ChunkerOpts{MinSize: size / spread, NormalSize: size - 1, MaxSize: size * spread}
	chunker, err := chunkers.NewChunkerBuffer(algorithm, nil, options, make([]byte, 8*size))
	return &Lister{chunker}, err
}

// List calls visit for each block of file, in order.
func (l *Lister) List(ctx context.Context, file io.Reader, visit func(Block) error) error {
	l.chunker.Reset(file)
	for {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		data, err := l.chunker.Next()
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if len(data) == 0 {
			return nil
		}
		if err := visit(Block{Size: uint32(len(data)), Hash: xxh3.Hash128(data).Bytes()}); err != nil {
			return err
		}
	}
}

// Append adds the block to an encoded list.
func (b Block) Append(list []byte) []byte {
	return append(binary.BigEndian.AppendUint32(list, b.Size), b.Hash[:]...)
}

var errBadBlocks = copywork.Errorf(copywork.BadArchive, "a list of blocks is malformed")

// DecodeBlocks adds the blocks of an encoded list to blocks.
func DecodeBlocks(blocks []Block, list []byte) ([]Block, error) {
	if len(list)%encodedBlockSize != 0 {
		return nil, errBadBlocks
	}
	for ; len(list) > 0; list = list[encodedBlockSize:] {
		block := Block{Size: binary.BigEndian.Uint32(list), Hash: [16]byte(list[4:])}
		if block.Size == 0 || block.Size > maxBlockSize*spread {
			return nil, errBadBlocks
		}
		blocks = append(blocks, block)
	}
	return blocks, nil
}
