package codec

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/transient"
)

func zstdFrame(t *testing.T, window int, content string) []byte {
	var out bytes.Buffer
	enc, err := zstd.NewWriter(&out, zstd.WithWindowSize(window), zstd.WithEncoderConcurrency(1))
	testkit.Must(t, err)
	_, err = io.WriteString(enc, content)
	testkit.Must(t, errors.Join(err, enc.Close()))
	return out.Bytes()
}

func TestLargeZstdWindowsShareABudget(t *testing.T) {
	// The large window is in the last frame, after blocks of every type and a skippable frame.
	content := testkit.NoiseString(1, 200<<10) + strings.Repeat("\x00", 400<<10) + strings.Repeat("text ", 1<<16)
	small := zstdFrame(t, ownWindow, content)
	stream := slices.Concat(small, []byte("\x50\x2a\x4d\x18\x02\x00\x00\x00??"), zstdFrame(t, maxZstdWindow, content))
	read := func(stream []byte) (io.Closer, error) {
		r, err := Decompress(bytes.NewReader(stream), copywork.Shape{Zstd: true})
		testkit.Must(t, err)
		t.Cleanup(func() { _ = r.Close() })
		_, err = io.Copy(io.Discard, r)
		return r, err
	}

	var first io.Closer
	for i := range windowMemory / maxZstdWindow {
		r, err := read(stream)
		testkit.Must(t, err)
		if i == 0 {
			first = r
		}
	}
	refused, err := read(stream)
	if !transient.IsShortage(err) || !errors.Is(err, copywork.Busy) || !strings.Contains(err.Error(), "window of 16 MiB") {
		t.Fatalf("one stream too many gave %v", err)
	}
	if _, err := read(small); err != nil {
		t.Errorf("a stream with a small window gave %v", err)
	}
	testkit.Must(t, errors.Join(refused.Close(), first.Close()))
	if _, err := read(stream); err != nil {
		t.Errorf("after another stream was closed, it gave %v", err)
	}
}
