package delta

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"math"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
)

// An encoded patch is a version, the new file's size and its SHA-256, and then the pieces. A piece is its size and its
// offset in the old file, or else its size, -1 and its bytes. Numbers take eight bytes, most significant first.
const (
	patchVersion = 1
	headerSize   = 1 + 8 + sha256.Size
	pieceSize    = 8 + 8

	literal = -1
)

// Patch says how to build a new file.
type Patch struct {
	Size   int64
	SHA256 [sha256.Size]byte
	Pieces []Piece
}

// Piece is a run of the new file's bytes.
type Piece struct {
	Size int64
	// From is where the old file has the bytes, unless the piece is literal.
	From int64
}

// IsLiteral reports whether the piece's bytes travel with the delta.
func (p Piece) IsLiteral() bool { return p.From == literal }

// EncodedSize returns how many bytes Send writes.
func (p *Patch) EncodedSize() int64 {
	return headerSize + pieceSize*int64(len(p.Pieces)) + p.Ranges().EncodedSize()
}

// Send writes the patch, and takes its literal bytes from the new file.
func (p *Patch) Send(ctx context.Context, job tree.Job, w io.Writer, file io.ReaderAt) error {
	header := binary.BigEndian.AppendUint64([]byte{patchVersion}, uint64(p.Size))
	if _, err := w.Write(append(header, p.SHA256[:]...)); err != nil {
		return err
	}
	var offset int64
	for _, piece := range p.Pieces {
		if err := binary.Write(w, binary.BigEndian, piece); err != nil {
			return err
		}
		if !piece.IsLiteral() {
			job.Advance(piece.Size)
		} else if err := sendRange(ctx, job, w, file, Range{offset, piece.Size}); err != nil {
			return err
		}
		offset += piece.Size
	}
	return nil
}

// Reader gives a receiver the pieces of a new file in order. Its memory does not depend on its input.
type Reader struct {
	Size   int64
	SHA256 [sha256.Size]byte

	in        io.Reader
	nextPiece func() (Piece, error)
	// left is how much of the file the pieces so far do not cover.
	left int64
}

var errBadPatch = copywork.Errorf(copywork.BadArchive, "the delta is malformed or cut short").
	WithRemedy("Nothing was changed.")

// NewReader reads what [Patch.Send] wrote, from untrusted input.
func NewReader(in io.Reader) (*Reader, error) {
	var header struct {
		Version byte
		Size    int64
		SHA256  [sha256.Size]byte
	}
	switch err := binary.Read(in, binary.BigEndian, &header); {
	case err != nil:
		return nil, explainEnd(err)
	case header.Version != patchVersion:
		const message = "the delta has version %d, and this program knows only %d"
		return nil, copywork.Errorf(copywork.Unsupported, message, header.Version, patchVersion).
			WithRemedy("Use the same release of Sluice on both sides.")
	case header.Size < 0:
		return nil, errBadPatch
	}
	nextPiece := func() (piece Piece, err error) {
		err = binary.Read(in, binary.BigEndian, &piece)
		return piece, explainEnd(err)
	}
	return &Reader{Size: header.Size, SHA256: header.SHA256, in: in, nextPiece: nextPiece, left: header.Size}, nil
}

// NewReader returns a reader of the patch's own pieces, whose literal bytes are all that is in literals.
func (p *Patch) NewReader(literals io.Reader) *Reader {
	pieces := p.Pieces
	nextPiece := func() (Piece, error) {
		piece := pieces[0]
		pieces = pieces[1:]
		return piece, nil
	}
	return &Reader{Size: p.Size, SHA256: p.SHA256, in: literals, nextPiece: nextPiece, left: p.Size}
}

// Next returns the next piece, or io.EOF once the pieces cover the file and the input has ended. The caller must take
// all the bytes of a literal piece with ReadLiteral.
func (r *Reader) Next() (Piece, error) {
	if r.left == 0 {
		_, err := io.ReadFull(r.in, make([]byte, 1))
		if err == nil {
			err = errBadPatch
		}
		return Piece{}, err
	}
	piece, err := r.nextPiece()
	if err != nil {
		return Piece{}, err
	}
	// Without a least size, a delta that compresses well could make the receiver copy a file byte by byte.
	tooShort := piece.Size < min(MinBlock, r.left)
	if tooShort || piece.Size > r.left || piece.From < literal || piece.From > math.MaxInt64-piece.Size {
		return Piece{}, errBadPatch
	}
	r.left -= piece.Size
	return piece, nil
}

// ReadLiteral fills p with the next bytes of a literal piece.
func (r *Reader) ReadLiteral(p []byte) error {
	_, err := io.ReadFull(r.in, p)
	return explainEnd(err)
}

func explainEnd(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errBadPatch
	}
	return err
}
