package change_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/localfs"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/change"
	"example.com/sluice/internal/tree/codec"
)

// stageIn stages a blob in a new directory, which wrap may disguise, and discards the result.
func stageIn(t *testing.T, wrap func(tree.Dir) tree.Dir, format copywork.Format, in io.Reader) error {
	root, err := localfs.Open(t.TempDir())
	testkit.Must(t, err)
	defer root.Close()
	limits, err := tree.Limits{}.WithDefaults()
	testkit.Must(t, err)
	dst, err := copywork.ParsePath("/copy")
	testkit.Must(t, err)
	v := tree.Volume{Root: wrap(root), Limits: limits}
	job := tree.Job{ID: "id", Receipt: &copywork.Receipt{}}
	staged, err := change.Stage(t.Context(), v, job, dst, copywork.Placement{}, copywork.Shape{Format: format}, in)
	if err == nil {
		staged.Discard()
	}
	return err
}

// failingDisk has files whose first sync fails, and whose later syncs succeed, as on Linux.
type failingDisk struct{ tree.Dir }

func (d failingDisk) Draft(name string) (tree.Writer, error) {
	w, err := d.Dir.Draft(name)
	return &failingFile{Writer: w}, err
}

type failingFile struct {
	tree.Writer
	failed atomic.Bool
}

func (f *failingFile) Sync() error {
	if f.failed.Swap(true) {
		return nil
	}
	return syscall.EIO
}

func TestASyncThatFailsInTheBackgroundFailsTheCopy(t *testing.T) {
	wrap := func(dir tree.Dir) tree.Dir { return failingDisk{dir} }
	for _, size := range []int64{9 << 20, 25 << 20} { // with one such sync, and with several
		err := stageIn(t, wrap, copywork.FormatFile, io.LimitReader(testkit.Noise(1), size))
		if !errors.Is(err, syscall.EIO) {
			t.Errorf("a file of %d bytes gives %v", size, err)
		}
	}
}

// silentSender has no more bytes, and does not say so.
type silentSender struct{ ctx context.Context }

func (s silentSender) Read([]byte) (int, error) {
	<-s.ctx.Done()
	return 0, s.ctx.Err()
}

func TestABadTarIsRefusedWhileItsSenderPauses(t *testing.T) {
	var sent bytes.Buffer
	compressor := codec.NewCompressor(&sent, true)
	archive := tar.NewWriter(compressor)
	content := []byte(testkit.NoiseString(1, 200<<10))
	testkit.Must(t, archive.WriteHeader(&tar.Header{Name: "../outside", Size: int64(len(content))}))
	_, err := archive.Write(content)
	testkit.Must(t, errors.Join(err, compressor.Close()))

	source := func(ctx context.Context, _ string, _ int64) (*blob.Stream, error) {
		return &blob.Stream{Generation: "g", Body: io.NopCloser(io.MultiReader(&sent, silentSender{ctx}))}, nil
	}
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	receiver := blob.Receiver{Source: source, Policy: blob.Policy{Stall: time.Hour}}
	_, err = receiver.Receive(ctx, func(_ copywork.Shape, in io.Reader) error {
		return stageIn(t, func(dir tree.Dir) tree.Dir { return dir }, copywork.FormatTar, in)
	})
	if !errors.Is(err, copywork.InvalidPath) {
		t.Errorf("the copy ended with %v", err)
	}
}
