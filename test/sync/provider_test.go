package sync

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

// The index is written out here anew, which also holds version 1 of its format still.
const file, link, dir, obstacle = 1, 2, 4, 6

func record(kind, depth int64, name, text string) []byte {
	return sizedRecord(kind, depth, 0, name, text)
}

func sizedRecord(kind, depth, size int64, name, text string) (out []byte) {
	for _, n := range []int64{kind, depth, 0o755, size, 1e9, 0, 0} {
		out = binary.AppendVarint(out, n)
	}
	for _, s := range []string{name, text} {
		out = append(binary.AppendVarint(out, int64(len(s))), s...)
	}
	return out
}

var head, end = append([]byte{1}, record(dir, 0, "", "basis")...), record(0, 0, "", "")

func index(records ...[]byte) []byte { return slices.Concat(head, slices.Concat(records...), end) }

// lyingProvider is a hub that passes its provider's answers on unchecked. A work's id is its kind.
type lyingProvider struct {
	index, tar []byte
	// failure is how the index's work ends, after all its bytes.
	failure error
}

func (l lyingProvider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var s wire.Submission
	_ = json.NewDecoder(r.Body).Decode(&s)
	kind, blob, format := copywork.KindSyncOut, l.tar, copywork.FormatTar
	if s.Request.Kind == copywork.KindIndex || strings.Contains(r.URL.Path, "/index") {
		kind, blob, format = copywork.KindIndex, l.index, copywork.FormatIndex
	}
	if !strings.HasSuffix(r.URL.Path, "/content") {
		receipt := copywork.Receipt{ID: string(kind), Kind: kind, State: copywork.StateRunning, Deleted: 99}
		if r.Method != http.MethodPost {
			receipt.End(l.failure)
		}
		_ = json.NewEncoder(w).Encode(receipt)
		return
	}
	w.Header().Set(wire.HeaderShape, fmt.Sprintf(`{"format": %q}`, format))
	w.Header().Set(wire.HeaderGeneration, "1")
	w.Header().Set(wire.HeaderDigest, wire.FormatDigest(fmt.Sprintf("%x", sha256.Sum256(blob))))
	w.Header().Set("Content-Length", strconv.Itoa(len(blob)))
	_, _ = w.Write(blob)
}

func (l lyingProvider) sync(t *testing.T, dst string) rig.Result {
	env := rig.MockHub(t, l)
	return rig.Run(
		t,
		rig.Program(
			t,
			"sluice",
			env,
			"sync",
			"box:/src",
			dst,
			"--json",
			"--delete",
			"--exclude",
			".git",
			"--exclude",
			"hooks",
		),
	)
}

func TestALyingProvider(t *testing.T) {
	t.Parallel()
	tar := func(layout ...string) []byte { return treetest.Tar(t, nil, layout...) }
	a := record(file, 1, "a", "")
	const mine = ".git/config=mine x=mine"
	for _, c := range []struct {
		name string
		lyingProvider
		code copywork.Code
		want string // if it succeeds
	}{
		{"the truth", lyingProvider{index: index(a), tar: tar("a=1")}, "", ".git/config=mine a=1"},
		{"an index without its end", lyingProvider{index: slices.Concat(head, a), tar: tar("a=1")}, copywork.BadArchive, ""},
		{"an index with more after its end", lyingProvider{index: slices.Concat(index(), a), tar: tar()}, copywork.BadArchive,
			""},
		{"no index at all", lyingProvider{tar: tar()}, copywork.BadArchive, ""},
		{"an index of a later version", lyingProvider{index: append([]byte{3}, index()[1:]...), tar: tar()},
			copywork.Unsupported, ""},
		{"an index whose work fails", lyingProvider{index(), tar(), copywork.Errorf(copywork.SandboxNotFound, "gone")},
			copywork.SandboxNotFound, ""},
		{"a name that climbs", lyingProvider{index: index(record(dir, 1, "..", ""), record(file, 2, "beside", "")),
			tar: tar()}, copywork.BadArchive, ""},
		{"a name with a slash", lyingProvider{index: index(record(file, 1, "../beside", "")), tar: tar()},
			copywork.BadArchive, ""},
		{"an entry below a link", lyingProvider{index: index(record(link, 1, "l", "."), record(file, 2, "a", "")),
			tar: tar()}, copywork.BadArchive, ""},
		{"an order to delete in the index", lyingProvider{index: index(record(obstacle, 1, ".git", "")), tar: tar()},
			copywork.BadArchive, ""},
		{"a name twice", lyingProvider{index: index(a, a), tar: tar("a=1")}, copywork.SourceChanged, ""},
		{"a tar that climbs", lyingProvider{index: index(a), tar: tar("a=1", "../beside=1")}, copywork.InvalidPath, ""},
		{"a tar that is cut", lyingProvider{index: index(a), tar: tar("a=1")[:1024]}, copywork.BadArchive, ""},
		{
			"an order to delete in the tar",
			lyingProvider{index: index(a), tar: tar(copywork.StagingPrefix+"doomed="+string(index(record(dir, 1, ".git", ""))),
				"a=1")}, copywork.InvalidPath, "",
		},
		{"a delta that was not asked for", lyingProvider{index: index(record(file, 1, "f", "")), tar: deltaTar(t, nil)},
			copywork.BadArchive, ""},
		{"files that the index lacks", lyingProvider{index: index(a), tar: tar("a=1", "b=1", ".git/config=1")}, "",
			".git/config=mine a=1"},
		{
			"excluded files in both",
			lyingProvider{index: index(record(dir, 1, ".git", ""), record(file, 2, "config", ""), record(file, 1, "hooks", "")),
				tar: tar(".git/", ".git/config=1", "hooks=1")},
			"", ".git/config=mine",
		},
		{"a file that turns out a link", lyingProvider{index: index(a), tar: tar("a->../beside")}, "", ".git/config=mine"},
		{"a directory that turns out a file", lyingProvider{index: index(record(dir, 1, "d", "")), tar: tar("d=1")}, "",
			".git/config=mine"},
	} {
		t.Run(c.name, func(t *testing.T) {
			home := testkit.TempDir(t)
			dst := home + "/dst"
			treetest.Plant(t, dst, strings.Fields(mine)...)
			testkit.WriteFile(t, home+"/beside", "mine")
			result, want, deleted := c.sync(t, dst), c.want, int64(1)
			if c.code == "" {
				result.OK()
			} else {
				result.Fails(exitFor(c.code), c.code)
				want, deleted = mine, 0
			}
			treetest.Holds(t, dst, strings.Fields(want)...)
			if got := result.Receipt().Deleted; got != deleted {
				t.Errorf("the receipt counts %d deletions, want %d", got, deleted)
			}
			testkit.Must(t, os.RemoveAll(dst))
			treetest.Holds(t, home, "beside=mine")
		})
	}
}
