package change_test

import (
	"archive/tar"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/treetest"
)

func TestEveryTruncationIsABadArchive(t *testing.T) {
	// The long name needs an extended header, and the zeros look like the tar's end.
	layout := []string{strings.Repeat("n", 120) + "=text", "zeros=" + string(make([]byte, 1024))}
	plain := treetest.Tar(t, nil, layout...)
	archives := map[string][]byte{
		"PAX": plain,
		"GNU": treetest.Tar(t, func(h *tar.Header) { h.Format = tar.FormatGNU }, layout[0]),
	}
	for name, compress := range compressors {
		archives[name] = compress(plain)
	}
	for name, whole := range archives {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newReceiver(t, tree.Limits{})
			for cut := range whole {
				r.refuses(whole[:cut], copywork.BadArchive, "")
			}
			_, err := r.unpack("/", whole)
			testkit.Must(t, err)
		})
	}
}

func TestWhatFollowsAnArchive(t *testing.T) {
	plain := treetest.Tar(t, nil, "a=1")
	followed := func(archive []byte, zeros int, rest string) []byte {
		return slices.Concat(archive, make([]byte, zeros), []byte(rest))
	}
	newReceiver(t, tree.Limits{}).accepts(followed(plain, 8192, ""), "a=1")
	strict := newReceiver(t, tree.Limits{})
	strict.refuses(followed(plain, 8191, ""), copywork.BadArchive, "cut short")
	strict.refuses(slices.Concat(plain, plain), copywork.BadArchive, "more data")
	for name, compress := range compressors {
		t.Run(name, func(t *testing.T) {
			r := newReceiver(t, tree.Limits{})
			r.refuses(followed(compress(plain), 100, "more"), copywork.BadArchive, "more data")
			r.refuses(slices.Concat(compress(plain), compress(plain)), copywork.BadArchive, "more data")
			r.accepts(slices.Concat(compress(plain[:700]), compress(plain[700:])), "a=1")
			for _, zeros := range []int{1, 2, 3, 4, 9, 10, 11, 10239} {
				r.accepts(followed(compress(plain), zeros, ""), "a=1")
			}
		})
	}
}

func TestDamageIsABadArchive(t *testing.T) {
	r, plain := newReceiver(t, tree.Limits{}), treetest.Tar(t, nil, "a=1", "b=2")
	flipped := func(data []byte, at int) []byte {
		data = slices.Clone(data)
		data[at] ^= 1
		return data
	}
	r.refuses(flipped(plain, 1024), copywork.BadArchive, "damaged")
	for _, name := range []string{"gzip", "zstd"} {
		packed := compressors[name](plain)
		r.refuses(flipped(packed, len(packed)-2), copywork.BadArchive, name)
	}
	r.refuses([]byte(strings.Repeat("some text\n", 100)), copywork.BadArchive, "not a tar")
}

func TestEntries(t *testing.T) {
	for name, c := range map[string]struct {
		tar, want    []string
		files, skips int64
	}{
		"nothing": {},
		"dots and slashes": {tar: []string{"./", "./a=1", "/b=2", "c//./d=3"}, want: []string{"a=1", "b=2", "c/d=3"},
			files: 3},
		"a name like a magic": {tar: []string{"BZh9=1"}, want: []string{"BZh9=1"}, files: 1},
		"a file twice":        {tar: []string{"a=old", "b=1", "a=new"}, want: []string{"a=new", "b=1"}, files: 2},
		"a directory twice": {tar: []string{"d/", "d/a=1", "e/", "d/", "d/b=2"}, want: []string{"d/a=1", "d/b=2", "e/"},
			files: 2},
		"a parent comes last":    {tar: []string{"d/a=1", "d/"}, want: []string{"d/a=1"}, files: 1},
		"a file, then a tree":    {tar: []string{"a=1", "a/", "a/b=2"}, want: []string{"a/b=2"}, files: 1},
		"a tree, then a file":    {tar: []string{"a/b=1", "a/c=2", "a=3"}, want: []string{"a=3"}, files: 1},
		"a link, then a file":    {tar: []string{"b=1", "a->b", "a=2"}, want: []string{"a=2", "b=1"}, files: 2},
		"a hard link's old twin": {tar: []string{"a=old", "b=>./a", "a=new"}, want: []string{"a=new", "b=old"}, files: 2},
		"a hard link to itself":  {tar: []string{"a=1", "a=>a"}, want: []string{"a=1"}, files: 1},
		"a FIFO":                 {tar: []string{"p|", "a=1"}, want: []string{"a=1"}, files: 1, skips: 1},
	} {
		t.Run(name, func(t *testing.T) {
			got := newReceiver(t, tree.Limits{}).accepts(treetest.Tar(t, nil, c.tar...), c.want...)
			if got.Files != c.files || got.SkippedTotal != c.skips {
				t.Errorf("%d files and %d skips, want %d and %d", got.Files, got.SkippedTotal, c.files, c.skips)
			}
		})
	}
}

func TestEntriesThatMakeNoTree(t *testing.T) {
	r := newReceiver(t, tree.Limits{})
	r.refuses(treetest.Tar(t, nil, "a=1", "a/b=2"), copywork.NotADirectory, "a is a file")
	r.refuses(treetest.Tar(t, nil, "a=>absent"), copywork.BadArchive, "absent")
	r.refuses(treetest.Tar(t, nil, ".=1"), copywork.BadArchive, "not a directory")
	r.refuses(treetest.Tar(t, nil, "a=1", "../b=2"), copywork.InvalidPath, "../b")
}

func TestContiguousEntriesAreFiles(t *testing.T) {
	contiguous := func(h *tar.Header) { h.Typeflag = tar.TypeCont }
	newReceiver(t, tree.Limits{}).accepts(treetest.Tar(t, contiguous, "a=1"), "a=1")
}

func TestAMergeChangesOnlyTheDirectoriesThatATarLists(t *testing.T) {
	r := newReceiver(t, tree.Limits{})
	treetest.Plant(t, r.root, "private/listed/", "tmp/", "locked/")
	for name, mode := range map[string]fs.FileMode{"private": 0o700, "private/listed": 0o700, "tmp": 0o777 | fs.ModeSticky,
		"locked": 0o555} {
		testkit.Must(t, os.Chmod(filepath.Join(r.root, name), mode))
	}
	recent := func(h *tar.Header) { h.ModTime = time.Unix(2e9, 0) }
	files := []string{"private/listed/a=1", "tmp/new/b=2", "locked/c=3", "private/d=4"}
	r.accepts(treetest.Tar(t, recent, append([]string{"private/listed/"}, files...)...), files...)
	for name, want := range map[string]fs.FileMode{"private": 0o700, "private/listed": 0o755, "tmp": 0o777 | fs.ModeSticky,
		"tmp/new": 0o755, "locked": 0o555} {
		info, err := os.Stat(filepath.Join(r.root, name))
		testkit.Must(t, err)
		if info.Mode()&^fs.ModeDir != want || info.ModTime().Year() < 2020 {
			t.Errorf("%s is %v %v, want %v", name, info.Mode(), info.ModTime(), want)
		}
	}
}
