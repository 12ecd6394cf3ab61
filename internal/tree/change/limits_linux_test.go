package change_test

import (
	"archive/tar"
	"math"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/treetest"
)

func TestEachLimitIsExact(t *testing.T) {
	for setting, c := range map[string]struct {
		limits     tree.Limits
		fits, over []string
	}{
		"max_bytes": {tree.Limits{Bytes: 4}, []string{"a=12", "b=34"}, []string{"a=12", "b=345"}},
		// Unlisted parents count.
		"max_entries":    {tree.Limits{Entries: 3}, []string{"a/b=", "c="}, []string{"a/b/c=", "d="}},
		"max_depth":      {tree.Limits{Depth: 3}, []string{"a/b/c/"}, []string{"a/b/c/d="}},
		"max_path_bytes": {tree.Limits{PathBytes: 8}, []string{"abc/efgh="}, []string{"abc/efghi="}},
	} {
		t.Run(setting, func(t *testing.T) {
			r := newReceiver(t, c.limits)
			r.refuses(treetest.Tar(t, nil, c.over...), copywork.LimitExceeded, setting)
			r.accepts(treetest.Tar(t, nil, c.fits...), c.fits...)
		})
	}
}

func TestNoClaimedSizeBuysRoom(t *testing.T) {
	r := newReceiver(t, tree.Limits{Bytes: 1 << 20})
	for _, size := range []int64{-1 << 40, math.MaxInt64} {
		claim := func(h *tar.Header) {
			if h.Typeflag == tar.TypeDir {
				h.Size, h.Format = size, tar.FormatGNU
			}
		}
		r.refuses(treetest.Tar(t, claim, "d/", "big="+string(make([]byte, 1<<20+1))), copywork.LimitExceeded, "max_bytes")
	}
}

func TestHeadersAndPaddingAreBounded(t *testing.T) {
	comment := func(h *tar.Header) { h.PAXRecords = map[string]string{"comment": strings.Repeat("x", 900<<10)} }
	whole := treetest.Tar(t, comment, "a=")
	extended, entry := whole[:len(whole)-3*512], treetest.Tar(
		t,
		func(h *tar.Header) { h.PAXRecords = map[string]string{"comment": "x"} },
		"a=",
	)

	// Only the last of several extended headers shows in the entry, but all were read.
	r := newReceiver(t, tree.Limits{Bytes: 1 << 20})
	r.refuses(slices.Concat(extended, extended, entry), copywork.LimitExceeded, "max_bytes")

	r = newReceiver(t, tree.Limits{})
	r.refuses(slices.Concat(slices.Repeat(extended, 20), entry), copywork.LimitExceeded, "headers or padding")
	r.refuses(slices.Concat(entry, make([]byte, 17<<20)), copywork.LimitExceeded, "headers or padding")
	r.accepts(whole, "a=")
}

func TestAZstdWindowIsBounded(t *testing.T) {
	const frameWithWindowOf32MiB = "\x28\xb5\x2f\xfd\x00\x78\x01\x00\x00"
	newReceiver(t, tree.Limits{}).refuses([]byte(frameWithWindowOf32MiB), copywork.LimitExceeded, "window")
}

func TestTheFreeSpaceFloor(t *testing.T) {
	r := newReceiver(t, tree.Limits{FreeFloor: new(config.Size(1 << 62))})
	r.refuses(treetest.Tar(t, nil, "a=1"), copywork.NoSpace, "min_free_bytes")
}
