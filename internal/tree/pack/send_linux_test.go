package pack_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/localfs"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/pack"
	"example.com/sluice/internal/tree/treetest"
)

// sender packs the directory root.
type sender struct {
	testing.TB
	tree.Volume
	root string
}

func newSender(t testing.TB) sender {
	r := sender{TB: t, root: testkit.TempDir(t)}
	var err error
	r.Limits, err = tree.Limits{}.WithDefaults()
	testkit.Must(t, err)
	r.Root, err = localfs.Open(r.root)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = r.Root.Close() })
	return r
}

// send packs all of root, calls step at each run of bytes, and returns the tar's names.
func (r sender) send(
	sel copywork.Selection,
	step func(n int64),
) (shape copywork.Shape, receipt copywork.Receipt, names []string) {
	r.Helper()
	src, err := pack.Open(r.Context(), sel, pack.Item{Volume: r.Volume})
	testkit.Must(r, err)
	defer src.Close()
	var blob bytes.Buffer
	testkit.Must(r, src.Send(r.Context(), tree.Job{Receipt: &receipt, Progress: step}, &blob))
	for entries := tar.NewReader(&blob); ; {
		hdr, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return src.Shape, receipt, names
		}
		testkit.Must(r, err)
		names = append(names, hdr.Name)
	}
}

func TestProgressEndsAtTheMeasuredSize(t *testing.T) {
	r := newSender(t)
	treetest.Plant(t, r.root, "a=123", "d/twin=>a", "d/b=45", "link->a", "out=6789")
	var done int64
	shape, receipt, _ := r.send(copywork.Selection{Measure: true, Exclude: []string{"out"}}, func(n int64) { done += n })
	if shape.Size != 8 || done != 8 || receipt.Bytes != 8 {
		t.Errorf("measured %d, reported %d and counted %d of 8 bytes", shape.Size, done, receipt.Bytes)
	}
}

func TestWhatVanishesDuringAWalkIsASkip(t *testing.T) {
	r := newSender(t)
	treetest.Plant(t, r.root, "a=1", "b=2", "c/d=3", "e=4", copywork.StagingPrefix+"other/f=5")
	_, receipt, names := r.send(copywork.Selection{}, func(int64) {
		testkit.Must(t, errors.Join(os.RemoveAll(filepath.Join(r.root, "b")), os.RemoveAll(filepath.Join(r.root, "c"))))
	})
	if !slices.Equal(names, []string{"a", "e"}) || receipt.SkippedTotal != 2 ||
		receipt.Skipped[0].Reason != copywork.NotFound {
		t.Errorf("sent %q with %+v", names, receipt)
	}
}
