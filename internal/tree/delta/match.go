package delta

import (
	"crypto/sha256"
	"slices"
)

// File is what one side says about its file.
type File struct {
	Size   int64
	Blocks []Block
	// SHA256 is needed only of the new file.
	SHA256 string
}

// leastReuse is the inverse of the least part of a new file that the old one must supply.
const leastReuse = 8

// Match describes the file next in terms of old. It returns nil if next must be sent whole, because its list does not
// describe it, or because the two have too little in common.
//
// A provider that lists false blocks sees which of them the client then asks for. So that this tells it as little as
// possible, only a run of at least [MinBlock] bytes counts as a match, and none does unless a good part of all that
// was listed matches too.
func Match(next, old File) *Patch {
	if !next.isComplete() {
		return nil
	}
	offsets := make([]int64, len(old.Blocks))
	first := make(map[Block]int, len(old.Blocks))
	var offset int64
	for i, block := range old.Blocks {
		offsets[i] = offset
		offset += int64(block.Size)
		if _, seen := first[block]; !seen && block.Size >= MinBlock {
			first[block] = i
		}
	}
	patch := &Patch{Size: next.Size, SHA256: [sha256.Size]byte([]byte(next.SHA256))}
	var reused int64
	// following is the old block after the latest match, or -1. Preferring it keeps a run of equal blocks in one piece.
	following := -1
	for _, block := range next.Blocks {
		i, found := first[block]
		if following >= 0 && following < len(old.Blocks) && old.Blocks[following] == block {
			i = following
			found = true
		}
		piece := Piece{Size: int64(block.Size), From: literal}
		following = -1
		if found {
			piece.From = offsets[i]
			following = i + 1
			reused += piece.Size
		}
		patch.add(piece)
	}
	if reused < max(next.Size/leastReuse, MinBlock) {
		return nil
	}
	return patch
}

// isComplete reports whether the blocks are ones that a [Lister] could have found in the whole file.
func (f File) isComplete() bool {
	var total int64
	for _, block := range f.Blocks {
		total += int64(block.Size)
	}
	if total != f.Size || total == 0 || len(f.SHA256) != sha256.Size {
		return false
	}
	return !slices.ContainsFunc(f.Blocks[:len(f.Blocks)-1], func(b Block) bool { return b.Size < MinBlock })
}

// add appends a piece, or extends the last piece if the new one continues it.
func (p *Patch) add(piece Piece) {
	if len(p.Pieces) > 0 {
		last := &p.Pieces[len(p.Pieces)-1]
		if last.IsLiteral() && piece.IsLiteral() || !last.IsLiteral() && last.From+last.Size == piece.From {
			last.Size += piece.Size
			return
		}
	}
	p.Pieces = append(p.Pieces, piece)
}
