package change_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/localfs"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/change"
	"example.com/sluice/internal/tree/treetest"
)

// receiver unpacks tars as an agent does, into the directory root.
type receiver struct {
	testing.TB
	tree.Volume
	root string
}

func newReceiver(t testing.TB, limits tree.Limits) receiver {
	r := receiver{TB: t, root: testkit.TempDir(t)}
	var err error
	r.Limits, err = limits.WithDefaults()
	testkit.Must(t, err)
	r.Root, err = localfs.Open(r.root)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = r.Root.Close() })
	return r
}

func (r receiver) unpack(dst string, archive []byte) (receipt copywork.Receipt, err error) {
	path, err := copywork.ParsePath(dst)
	testkit.Must(r, err)
	job, shape := tree.Job{ID: "work", Receipt: &receipt}, copywork.Shape{Format: copywork.FormatTar}
	staged, err := change.Stage(
		r.Context(),
		r.Volume,
		job,
		path,
		copywork.Placement{NoFsync: true},
		shape,
		bytes.NewReader(archive),
	)
	if err != nil {
		return receipt, err
	}
	plan, err := staged.Plan(r.Context())
	if err != nil {
		staged.Discard()
		return receipt, err
	}
	staged.Close()
	err = change.Publish(r.Volume, plan, &receipt, false)
	return receipt, errors.Join(err, change.Finish(r.Volume, plan, err == nil))
}

func (r receiver) accepts(archive []byte, layout ...string) copywork.Receipt {
	r.Helper()
	receipt, err := r.unpack("/", archive)
	testkit.Must(r, err)
	treetest.Holds(r, r.root, layout...)
	return receipt
}

// refuses also checks that nothing is left, not even the destination's parent.
func (r receiver) refuses(archive []byte, code copywork.Code, text string) {
	r.Helper()
	if _, err := r.unpack("/new/dst", archive); !errors.Is(err, code) || !strings.Contains(err.Error(), text) {
		r.Fatalf("%d bytes: got %v, want %s with %q", len(archive), err, code, text)
	}
	treetest.Holds(r, r.root)
}

// compressors are those whose output Sluice reads.
var compressors = map[string]func([]byte) []byte{
	"gzip": func(data []byte) []byte {
		return compressed(data, func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) })
	},
	"zstd":             func(data []byte) []byte { return zstdWith(data) },
	"zstd without CRC": func(data []byte) []byte { return zstdWith(data, zstd.WithEncoderCRC(false)) },
}

func zstdWith(data []byte, opts ...zstd.EOption) []byte {
	return compressed(data, func(w io.Writer) io.WriteCloser {
		enc, _ := zstd.NewWriter(
			w,
			append(
				opts,
				zstd.WithEncoderConcurrency(1),
				zstd.WithEncoderLevel(zstd.SpeedFastest),
				zstd.WithWindowSize(1<<16),
			)...)
		return enc
	})
}

func compressed(data []byte, open func(io.Writer) io.WriteCloser) []byte {
	var out bytes.Buffer
	w := open(&out)
	_, _ = w.Write(data) // to memory
	_ = w.Close()
	return out.Bytes()
}
