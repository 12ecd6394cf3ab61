package cache

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/change"
	"example.com/sluice/internal/tree/codec"
	"example.com/sluice/internal/tree/treetest"
)

func open(t testing.TB) *Cache {
	limits, err := tree.Limits{Bytes: 8 << 20}.WithDefaults()
	testkit.Must(t, err)
	c, err := Open(Config{Dir: t.TempDir() + "/cache", Limits: limits, Log: zap.NewNop(), Count: func(Outcome) {}})
	testkit.Must(t, err)
	t.Cleanup(c.Close)
	return c
}

// requestFor returns the request for a bundle whose blob is archive.
func requestFor(archive []byte, expires time.Time) Request {
	sealed := blob.Inline(copywork.Shape{Format: copywork.FormatTar}, archive)
	return Request{
		Bundle: link.Bundle{ID: "bundle", SHA256: sealed.SHA256, Expires: expires},
		Shape:  sealed.Shape,
		Hub:    blob.Receiver{Source: sealed.Source, Policy: blob.Policy{Stall: time.Minute}},
	}
}

// describe lists all that unpacking would see of a tree.
func describe(entries change.Entries) (string, error) {
	var text strings.Builder
	for {
		hdr, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return text.String(), nil
		}
		if err != nil {
			return "", err
		}
		digest := sha256.New()
		if _, err := io.Copy(digest, entries); err != nil {
			return "", err
		}
		fmt.Fprintf(&text, "%q %q %d %o %d %d.%d %x\n", hdr.Name, hdr.Linkname, hdr.Typeflag, hdr.Mode, hdr.Size,
			hdr.ModTime.Unix(), hdr.ModTime.Nanosecond(), digest.Sum(nil))
	}
}

// receive returns the description of a bundle, or "" if the cache did not take it.
func receive(t testing.TB, c *Cache, req Request) (description string) {
	_, err := c.Receive(t.Context(), req, func(_ copywork.Shape, in io.Reader) (err error) {
		if unpacked, isCached := in.(change.Unpacked); isCached {
			description, err = describe(unpacked)
		} else {
			_, err = io.Copy(io.Discard, in)
		}
		return err
	})
	testkit.Must(t, err)
	return description
}

func sample(t testing.TB) []byte {
	return treetest.Tar(t, nil, "dir/", "dir/small=small", "large="+strings.Repeat("large", cloneSize), "link->\xff",
		"hard=>large", "holes="+strings.Repeat("\x00", 2*holeSize), "fifo|", "empty=")
}

func FuzzAnEntryReadsAsItsTarDoes(f *testing.F) {
	f.Add(sample(f))
	f.Add(treetest.Tar(f, nil, "a=A", "b->a"))
	f.Add(treetest.Tar(f, nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		got := receive(t, open(t), requestFor(data, time.Now()))
		if got == "" && !bytes.Equal(data, sample(t)) {
			return
		}
		archive, err := codec.OpenArchive(bytes.NewReader(data))
		testkit.Must(t, err)
		defer archive.Close()
		if want, err := describe(archive); err != nil || got != want {
			t.Errorf("the cache has\n%s\nbut the tar has\n%s\n%v", got, want, err)
		}
	})
}

// rot damages an entry as a failing disk would, without a trace in the metadata of its files.
func rot(t *testing.T, e *entry, name string, offset int64) {
	file, err := os.OpenFile(e.path(name), os.O_WRONLY, 0)
	testkit.Must(t, err)
	_, err = file.WriteAt([]byte("rot"), offset)
	testkit.Must(t, errors.Join(err, file.Close()))
	r, err := e.open()
	testkit.Must(t, err)
	defer r.close()
	e.verified, err = statesOf(r.data, r.index)
	testkit.Must(t, err)
}

func TestSilentDamageIsFoundByAReadAndInTheBackground(t *testing.T) {
	c, req := open(t), requestFor(sample(t), time.Now())
	want := receive(t, c, req)
	for name, offset := range map[string]int64{dataFile: 2 * blockSize, indexFile: 170} {
		rotten := c.entries["bundle"]
		rot(t, rotten, name, offset)
		if got := receive(t, c, req); got != want || c.entries["bundle"] == rotten {
			t.Errorf("with a damaged %s, the bundle reads as\n%s", name, got)
		}
	}
	c.verifyAll(t.Context())
	if c.Size() == 0 {
		t.Fatal("a sound entry was removed")
	}
	rot(t, c.entries["bundle"], dataFile, 2*blockSize)
	c.verifyAll(t.Context())
	if c.Size() != 0 {
		t.Error("a damaged entry was kept")
	}
}

func TestAnEntryGoesWhenItsBundleExpires(t *testing.T) {
	for lifetime, stays := range map[time.Duration]bool{time.Hour: true, -time.Second: false} {
		c := open(t)
		receive(t, c, requestFor(sample(t), time.Now().Add(lifetime)))
		c.tidy()
		left, err := os.ReadDir(c.dir)
		if err != nil || (len(left) == 1) != stays || (c.Size() > 0) != stays {
			t.Errorf("with a lifetime of %s, the cache has %v and counts %d bytes: %v", lifetime, left, c.Size(), err)
		}
	}
}

func TestABombIsNotUnpackedBeyondTheLimit(t *testing.T) {
	c := open(t)
	bomb := treetest.Tar(t, nil, "zeros="+strings.Repeat("\x00", int(c.limits.Load().Bytes)+1))
	if receive(t, c, requestFor(bomb, time.Now())) != "" || c.Size() != 0 {
		t.Error("the cache took a bundle that is larger than max_bytes")
	}
}

// testdata/1 has an entry as version 1 of the format stores it. A sample is never changed.
func TestTheSampleEntryIsServedWithoutTheHub(t *testing.T) {
	req := requestFor(treetest.Tar(t, nil, "dir/", "dir/a=A", "link->dir/a", "hard=>dir/a"), time.Now())
	want := receive(t, open(t), req)
	c := open(t)
	testkit.Must(t, os.CopyFS(c.dir, os.DirFS("testdata/1")))
	testkit.Must(t, c.load())
	req.Hub.Source = func(context.Context, string, int64) (*blob.Stream, error) { return nil, copywork.Forbidden }
	if got := receive(t, c, req); got != want || got == "" {
		t.Errorf("the sample reads as\n%s", got)
	}
}

func TestABundleThatIsLargerThanTheCacheIsTriedOnlyOnce(t *testing.T) {
	c := open(t)
	c.capacity = 2 * cloneSize
	req := requestFor(sample(t), time.Now().Add(24*time.Hour))
	if receive(t, c, req) != "" || !c.bypassed[req.Bundle.ID].Equal(req.Bundle.Expires) {
		t.Errorf("the cache holds %d bytes, and is bypassed until %s", c.Size(), c.bypassed[req.Bundle.ID])
	}
}
