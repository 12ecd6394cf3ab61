package copy

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

var (
	anyName = rapid.OneOf(
		rapid.SampledFrom(oddNames),
		rapid.Map(
			rapid.SliceOfN(rapid.ByteRange(1, 255), 1, 120),
			func(b []byte) string { return strings.ReplaceAll(string(b), "/", "_") },
		),
	).Filter(func(name string) bool {
		_, err := copywork.ParseName(name)
		return err == nil
	})
	// The sizes straddle a tar's block, a hole, an inline blob and a buffer.
	anySize = rapid.Custom(func(t *rapid.T) int {
		return max(
			0,
			rapid.SampledFrom([]int{0, 512, 32 << 10, 64 << 10, 256 << 10}).Draw(t, "near")+rapid.IntRange(-1, 1).Draw(t, "off"),
		)
	})
	anyTime = rapid.Custom(func(t *rapid.T) time.Time {
		return time.Unix(
			rapid.Int64Range(-1<<31+1, 1<<31-2).Draw(t, "seconds"),
			rapid.Int64Range(0, 1e9-1).Draw(t, "nanoseconds"),
		)
	})
)

// treeGenerator grows a random tree that its owner can read.
type treeGenerator struct {
	workspace
	t     *rapid.T
	files []string
}

func (g *treeGenerator) grow(dir string, depth int) {
	g.Must(os.Mkdir(dir, 0o700))
	for _, name := range rapid.SliceOfNDistinct(anyName, 0, 5, rapid.ID).Draw(g.t, "names") {
		path := filepath.Join(dir, name)
		switch kind := rapid.SampledFrom([]string{"dir", "file", "hard link", "symlink"}).Draw(g.t, "kind"); {
		case kind == "dir" && depth < 3:
			g.grow(path, depth+1)
		case kind == "hard link" && g.files != nil:
			g.Must(os.Link(rapid.SampledFrom(g.files).Draw(g.t, "twin"), path))
		case kind == "symlink":
			g.Must(os.Symlink(strings.Repeat("../", depth)+"./"+anyName.Draw(g.t, "target"), path))
			rig.SetTime(g, path, anyTime.Draw(g.t, "mtime"))
		default:
			g.file(path)
		}
	}
	g.finish(dir, 0o500)
}

func (g *treeGenerator) file(path string) {
	var content []byte
	for i, size := range rapid.SliceOfN(anySize, 0, 4).Draw(g.t, "runs of zeros and noise") {
		run := make([]byte, size)
		if i%2 == 1 {
			_, _ = testkit.Noise(byte(len(g.files))).Read(run)
		}
		content = append(content, run...)
	}
	g.Must(os.WriteFile(path, content, 0o600))
	g.files = append(g.files, path)
	g.finish(path, 0o400)
}

func (g *treeGenerator) finish(path string, least fs.FileMode) {
	g.Must(os.Chmod(path, least|fs.FileMode(rapid.IntRange(0, 0o777).Draw(g.t, "mode"))))
	rig.SetTime(g, path, anyTime.Draw(g.t, "mtime"))
}

// snapWithLinks adds to each entry the first name of its inode.
func (s workspace) snapWithLinks(root string) testkit.Snapshot {
	snap, first := testkit.Snap(s, root), map[uint64]string{}
	for _, name := range slices.Backward(snap.Paths()) {
		first[s.Stat(root, name).Ino] = name
	}
	for name := range snap {
		snap[name] += fmt.Sprintf(" %q", first[s.Stat(root, name).Ino])
	}
	return snap
}

func TestRandomTreesMakeTheRoundTrip(t *testing.T) {
	r := start(t, rig.Options{})
	c := r.Client(r.Config)
	rapid.Check(t, func(rt *rapid.T) {
		s := newWorkspace(t, r)
		source, back := filepath.Join(s.Local, "d"), filepath.Join(s.Local, "back")
		(&treeGenerator{workspace: s, t: rt}).grow(source, 0)
		want := s.snapWithLinks(source)
		// A second transfer lands on the first, to merge with it or replace it.
		for range rapid.IntRange(1, 2).Draw(rt, "trips") {
			opts := client.Options{
				Strict:  true,
				NoFsync: true,
				Replace: rapid.Bool().Draw(rt, "replace"),
				Compress: rapid.SampledFrom([]copywork.Compression{copywork.CompressAuto, copywork.CompressNever}).
					Draw(rt, "compress"),
			}
			in, inErr := c.CopyIn(t.Context(), []string{source}, client.Remote{Sandbox: s.Box}, opts)
			s.Must(os.MkdirAll(back, 0o755))
			out, outErr := c.CopyOut(t.Context(), client.Remote{Sandbox: s.Box, Path: "/d"}, back, opts)
			if inErr != nil || outErr != nil || in.Files != out.Files || in.Bytes != out.Bytes {
				rt.Fatalf("in: %+v, %v\nout: %+v, %v", in, inErr, out, outErr)
			}
			testkit.Same(rapidTB{t, rt}, s.snapWithLinks(filepath.Join(s.Guest, "d")), want)
			testkit.Same(rapidTB{t, rt}, s.snapWithLinks(filepath.Join(back, "d")), want)
		}
	})
}

// rapidTB hands a difference to rapid, which then looks for a smaller tree with it.
type rapidTB struct {
	testing.TB
	rapid *rapid.T
}

func (t rapidTB) Errorf(format string, args ...any) { t.rapid.Errorf(format, args...) }
