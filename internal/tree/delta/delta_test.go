package delta

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
)

func describe(t testing.TB, content string) File {
	lister, err := NewLister(minBlockSize)
	testkit.Must(t, err)
	sum := sha256.Sum256([]byte(content))
	file := File{Size: int64(len(content)), SHA256: string(sum[:])}
	testkit.Must(t, lister.List(t.Context(), strings.NewReader(content), func(block Block) error {
		file.Blocks = append(file.Blocks, block)
		return nil
	}))
	return file
}

func encode(t testing.TB, patch *Patch, content string) []byte {
	var out bytes.Buffer
	testkit.Must(t, patch.Send(t.Context(), tree.Job{}, &out, strings.NewReader(content)))
	return out.Bytes()
}

// A new release of either library must not move the cuts or change the hashes, or old and new programs would find no
// block in common.
func TestVersion1OfTheFormatsHoldsStill(t *testing.T) {
	old := testkit.NoiseString(1, 300_000)
	next := old[:150_000] + "inserted" + old[150_000:]
	var list []byte
	for _, block := range describe(t, old).Blocks {
		list = block.Append(list)
	}
	patch := Match(describe(t, next), describe(t, old))
	for name, c := range map[string]struct{ got, want string }{
		"the list's digest":  {fmt.Sprintf("%.8x", sha256.Sum256(list)), "2fb3aba19980c95c"},
		"the patch's digest": {fmt.Sprintf("%.8x", sha256.Sum256(encode(t, patch, next))), "7461a4e74ae03a90"},
		"the request":        {fmt.Sprintf("%x", AppendRequest(nil, KeyOf("a", 1, time.Unix(2, 3)), patch.Ranges())), "01110ca49020477afc01a2bc08b1e402"},
	} {
		if c.got != c.want {
			t.Errorf("%s is %s, want %s", name, c.got, c.want)
		}
	}
}

func TestAnInsertionCostsAFewBlocks(t *testing.T) {
	const insertions = 16
	var text strings.Builder
	for i := 0; text.Len() < 4<<20; i++ {
		fmt.Fprintf(&text, "%d,sample-%d,%d\n", i, i*7919%1000, i*i)
	}
	for _, old := range []string{testkit.NoiseString(1, 4<<20), text.String()} {
		listed := describe(t, old)
		var sent int64
		for i := range insertions {
			at := i * len(old) / insertions
			sent += Match(describe(t, old[:at]+"x"+old[at:]), listed).Ranges().EncodedSize()
		}
		if mean := sent / insertions; mean > 4*minBlockSize {
			t.Errorf("an insertion in %.8q... costs %d bytes on average", old, mean)
		}
	}
}

func TestAGuessAtALocalFileMustBeLong(t *testing.T) {
	block := func(size uint32, hash byte) Block { return Block{size, [16]byte{hash}} }
	known, secret := block(MinBlock, 1), block(8, 2)
	old := File{Blocks: []Block{known, block(MinBlock, 3), secret}}
	claim := func(blocks ...Block) *Patch {
		next := File{Blocks: blocks, SHA256: strings.Repeat("x", sha256.Size)}
		for _, b := range blocks {
			next.Size += int64(b.Size)
		}
		return Match(next, old)
	}
	if ranges := claim(known, secret).Ranges(); len(ranges) != 1 {
		t.Errorf("a short block was matched by itself, since the client asks for %v", ranges)
	}
	if claim(known, block(8, 4), block(8, 5), secret) != nil {
		t.Error("a list with several short blocks was used")
	}
	if claim(append(slices.Repeat([]Block{block(MinBlock, 9)}, leastReuse), known)...) != nil {
		t.Error("one right guess among many changed what the client asks for")
	}
}

// FuzzPatch checks that the pieces of any patch that is accepted cover exactly the file, and are not needlessly many.
func FuzzPatch(f *testing.F) {
	content := testkit.NoiseString(1, 3*MinBlock)
	f.Add(encode(f, &Patch{Size: 2*MinBlock + 1, Pieces: []Piece{{MinBlock, 7}, {MinBlock, 0}, {1, literal}}}, content))
	f.Add(encode(f, &Patch{Size: 3, Pieces: []Piece{{1, 0}, {1, 0}, {1, 0}}}, content))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := NewReader(bytes.NewReader(data))
		var size, count int64
		for err == nil {
			var piece Piece
			if piece, err = r.Next(); err != nil {
				break
			}
			size += piece.Size
			count++
			if piece.Size <= 0 || piece.From+piece.Size < 0 || size > r.Size || count > r.Size/MinBlock+1 {
				t.Fatalf("piece %d of a file of %d bytes is %+v", count, r.Size, piece)
			}
			if piece.IsLiteral() {
				err = r.ReadLiteral(make([]byte, min(piece.Size, int64(len(data)))))
			}
		}
		if errors.Is(err, io.EOF) && size != r.Size {
			t.Fatalf("the pieces cover %d of %d bytes", size, r.Size)
		}
	})
}

// FuzzRequest checks that no request can make a sender send a byte twice.
func FuzzRequest(f *testing.F) {
	f.Add(AppendRequest(AppendRequest(nil, Key{1}, nil), Key{2}, Ranges{{0, 5}, {1 << 40, 1}}))
	f.Add(AppendRequest(nil, Key{1}, Ranges{{0, 5}, {0, 5}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		files, _ := ParseRequest(data)
		for key, ranges := range files {
			var end int64
			for _, part := range ranges {
				if part.Offset < end || part.Size < 0 || part.Offset+part.Size < 0 {
					t.Fatalf("the ranges are %v", ranges)
				}
				end = part.Offset + part.Size
			}
			if again, err := ParseRequest(AppendRequest(nil, key, ranges)); err != nil || !slices.Equal(again[key], ranges) {
				t.Fatalf("%v became %v: %v", ranges, again, err)
			}
		}
	})
}

// FuzzBlocks checks that two lists of any blocks give a patch that a receiver accepts, or none.
func FuzzBlocks(f *testing.F) {
	a, b := Block{Size: MinBlock}.Append(nil), Block{Size: 9}.Append(nil)
	f.Add(slices.Concat(a, a, b), slices.Concat(b, a, b))
	f.Fuzz(func(t *testing.T, nextList, oldList []byte) {
		next, old := File{SHA256: strings.Repeat("x", sha256.Size)}, File{}
		next.Blocks, _ = DecodeBlocks(nil, nextList)
		old.Blocks, _ = DecodeBlocks(nil, oldList)
		for _, block := range next.Blocks {
			next.Size += int64(block.Size)
		}
		patch := Match(next, old)
		if patch == nil {
			return
		}
		r := patch.NewReader(strings.NewReader(""))
		for range patch.Pieces {
			_, err := r.Next()
			testkit.Must(t, err)
		}
		if _, err := r.Next(); !errors.Is(err, io.EOF) {
			t.Fatalf("the pieces %v do not end the file: %v", patch.Pieces, err)
		}
	})
}
