package change_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/treetest"
)

// FuzzUnpack holds any bytes to the promises: a refusal has a code for users and
// leaves nothing; a success stays inside its destination and matches its receipt.
func FuzzUnpack(f *testing.F) {
	layout := []string{
		"./",
		"d/",
		"d/a=text",
		"d/l->../../outside",
		"h=>d/a",
		"p|",
		"d/a=again",
		"x/y/z=",
		strings.Repeat("é", 60) + "=long",
	}
	for _, format := range []tar.Format{tar.FormatPAX, tar.FormatGNU} {
		seed := treetest.Tar(f, func(h *tar.Header) { h.Format = format }, layout...)
		f.Add(seed, false)
		f.Add(seed, true)
		for _, compress := range compressors {
			f.Add(compress(seed), true)
		}
	}
	f.Add(treetest.Tar(f, nil, "l->../outside", "l/canary=changed"), false)
	f.Fuzz(func(t *testing.T, archive []byte, local bool) {
		r := newReceiver(t, tree.Limits{Bytes: 1 << 20, Entries: 64, Depth: 16})
		r.Local = local
		outside, dst := filepath.Join(r.root, "outside"), filepath.Join(r.root, "dst")
		treetest.Plant(t, outside, "canary=alive")
		receipt, err := r.unpack("/dst", mendChecksums(archive))
		if err == nil {
			if files, size := measure(t, dst); files != receipt.Files || size != receipt.Bytes {
				t.Errorf("the disk has %d files of %d bytes, the receipt %+v", files, size, receipt)
			}
			testkit.Must(t, os.RemoveAll(dst))
		} else if !errors.As(err, new(*copywork.Error)) || errors.Is(err, copywork.Internal) {
			t.Errorf("an error that is not for users: %v", err)
		}
		treetest.Holds(t, r.root, "outside/canary=alive")
	})
}

// mendChecksums lets a mutated header past the check that would stop nearly all.
func mendChecksums(archive []byte) []byte {
	archive = bytes.Clone(archive)
	for rest := archive; len(rest) >= 512; rest = rest[512:] {
		if string(rest[257:262]) != "ustar" {
			continue
		}
		copy(rest[148:156], "        ")
		sum := 0
		for _, b := range rest[:512] {
			sum += int(b)
		}
		copy(rest[148:], fmt.Sprintf("%06o\x00", sum))
	}
	return archive
}

// measure counts the regular files below root, and opens every directory on its way.
func measure(t *testing.T, root string) (files, size int64) {
	testkit.Must(t, filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := d.Info()
		switch {
		case err != nil:
			return err
		case info.Mode()&^(fs.ModePerm|fs.ModeDir|fs.ModeSymlink) != 0:
			t.Errorf("%s is %v", path, info.Mode())
		case info.IsDir():
			return os.Chmod(path, 0o700)
		case info.Mode().IsRegular():
			files, size = files+1, size+info.Size()
		}
		return nil
	}))
	return files, size
}
