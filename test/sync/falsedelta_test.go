package sync

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/delta"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

// deltaTar returns a tar whose one entry is a delta for the file f.
func deltaTar(t testing.TB, content []byte) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	testkit.Must(t, w.WriteHeader(&tar.Header{Typeflag: 'P', Name: "f", Mode: 0o644, Size: int64(len(content))}))
	_, err := w.Write(content)
	testkit.Must(t, err)
	testkit.Must(t, w.Close())
	return out.Bytes()
}

// patch writes version 1 of the format anew. pieces alternates between a size and an offset in the old file.
func patch(size int64, content string, pieces ...int64) []byte {
	sum := sha256.Sum256([]byte(content))
	out := append(binary.BigEndian.AppendUint64([]byte{1}, uint64(size)), sum[:]...)
	for _, n := range pieces {
		out = binary.BigEndian.AppendUint64(out, uint64(n))
	}
	return out
}

// submitDelta sends a patch for /f as a client of its own would, and returns the work's receipt or the refusal.
func submitDelta(w rig.Workspace, key string, declared bool, content []byte) (copywork.Receipt, error) {
	body, err := json.Marshal(wire.Submission{
		Sandbox: w.Box,
		Request: copywork.Request{
			Kind:  copywork.KindSyncIn,
			Shape: copywork.Shape{Format: copywork.FormatTar},
			Sync:  copywork.Sync{Delta: declared},
		},
		Inline: &wire.Inline{Content: deltaTar(w, content)},
	})
	w.Must(err)
	req, err := http.NewRequestWithContext(w.Context(), http.MethodPost, w.Rig.URL+"/v1/work", bytes.NewReader(body))
	w.Must(err)
	req.Header.Set("Authorization", "Bearer "+key)
	req.Header.Set("Content-Type", "application/json")
	resp, err := w.Rig.HTTP().Do(req)
	w.Must(err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusCreated {
		var problem wire.Problem
		w.Must(json.NewDecoder(resp.Body).Decode(&problem))
		return copywork.Receipt{}, problem.Code
	}
	return w.Rig.Client(w.Rig.Config).Wait(w.Context(), resp.Header.Get(wire.HeaderWork))
}

func TestFalsePatchesFromAClient(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	const old = "old secret"
	truth := patch(6, "secret", 6, 4)
	writer := r.NewKey("write")
	for name, c := range map[string]struct {
		key   string
		patch []byte
		code  copywork.Code
	}{
		"a key that may not read": {writer, truth, copywork.Forbidden},
		"a wrong digest":          {r.Config.Key, patch(6, "guess!", 6, 4), copywork.SourceChanged},
		"past the old file's end": {r.Config.Key, patch(6, "secret", 6, 5), copywork.SourceChanged},
		"a negative offset":       {r.Config.Key, patch(6, "secret", 6, -2), copywork.BadArchive},
		"more than its size":      {r.Config.Key, patch(5, "secret", 6, 4), copywork.BadArchive},
		"byte by byte":            {r.Config.Key, patch(2, "se", 1, 4, 1, 5), copywork.BadArchive},
		"without its bytes":       {r.Config.Key, patch(6, "secret", 6, -1), copywork.BadArchive},
		"with more after its end": {r.Config.Key, append(slices.Clone(truth), 0), copywork.BadArchive},
		"beyond max_bytes":        {r.Config.Key, patch(1<<40, "", 1<<40, 0), copywork.LimitExceeded},
		"a later version":         {r.Config.Key, append([]byte{2}, truth[1:]...), copywork.Unsupported},
	} {
		r.InWorkspace(name, func(w rig.Workspace) {
			testkit.WriteFile(w, w.Guest+"/f", old)
			_, err := submitDelta(w, c.key, true, c.patch)
			if !errors.Is(err, c.code) {
				w.Errorf("the error is %v, want %s", err, c.code)
			}
			treetest.Holds(w, w.Guest, "f="+old)
		})
	}
	r.InWorkspace("a delta counts only if the request declares it", func(w rig.Workspace) {
		testkit.WriteFile(w, w.Guest+"/f", old)
		receipt, err := submitDelta(w, writer, false, truth)
		w.Must(err)
		rig.Equal(w, "the skips", receipt.SkippedTotal, 1)
		rig.Equal(w, "the file", testkit.ReadFile(w, w.Guest+"/f"), old)
		_, err = submitDelta(w, r.Config.Key, true, truth)
		w.Must(err)
		rig.Equal(w, "the file", testkit.ReadFile(w, w.Guest+"/f"), "secret")
	})
}

// deltaLiar is a provider whose file f has the size of large. It answers a request for blocks with blocks, a request
// for ranges with ranges, and any other request with the truth.
type deltaLiar struct {
	t              *testing.T
	blocks, ranges []byte
	// transferFailure, if set, is how each sync_out ends.
	transferFailure error
	current         atomic.Pointer[lyingProvider]
	// told has every request that the client has submitted.
	told chan copywork.Request
}

// The kinds of record that version 2 of the index adds for deltas.
const blocksKind, digestKind = 12, 13

var guestContent = strings.Repeat("g", largeSize)

func (l *deltaLiar) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasSuffix(r.URL.Path, "/watch") {
		w.Header().Set("Content-Type", wire.JSONLines)
		_ = json.NewEncoder(w).Encode(copywork.Event{Type: copywork.EventReady})
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		return
	}
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	var s wire.Submission
	if r.Method == http.MethodPost && json.Unmarshal(body, &s) == nil {
		l.told <- s.Request
		f := sizedRecord(file, 1, largeSize, "f", "")
		answers := &lyingProvider{index: index(f), tar: treetest.Tar(l.t, nil, "f="+guestContent)}
		if s.Request.Sync.BlockSize != 0 {
			answers.index = append([]byte{2}, index(f, l.blocks)[1:]...)
		}
		if s.Request.Sync.Ranges != nil {
			answers.tar = l.ranges
		}
		if s.Request.Kind == copywork.KindSyncOut {
			answers.failure = l.transferFailure
		}
		l.current.Store(answers)
	}
	l.current.Load().ServeHTTP(w, r)
}

// The provider fails each transfer in a way that is worth retrying, so as to be asked for another list.
func TestAWatchedSyncLetsAProviderListBlocksOnceForEachLocalFile(t *testing.T) {
	t.Parallel()
	dst := testkit.TempDir(t)
	testkit.WriteFile(t, dst+"/f", large)
	liar := &deltaLiar{t: t, told: make(chan copywork.Request, 100)}
	liar.transferFailure = copywork.Errorf(copywork.Busy, "guess again")
	watch := rig.Launch(t, rig.Program(t, "sluice", rig.MockHub(t, liar), "sync", "box:/src", dst, "--watch"))
	defer watch.Kill()
	var transfers, lists int
	testkit.Eventually(t, "three transfers have failed", func() bool {
		for len(liar.told) > 0 {
			if req := <-liar.told; req.Kind == copywork.KindSyncOut {
				transfers++
			} else if req.Sync.BlockSize != 0 {
				lists++
			}
		}
		return transfers >= 3
	})
	rig.Equal(t, "the lists that were asked for", lists, 1)
}

func TestFalseBlocksFromAProvider(t *testing.T) {
	t.Parallel()
	lister, err := delta.NewLister(delta.BlockSizeFor(largeSize))
	testkit.Must(t, err)
	var list []byte
	testkit.Must(t, lister.List(t.Context(), strings.NewReader(large), func(block delta.Block) error {
		list = block.Append(list)
		return nil
	}))
	claim := func(list []byte) []byte {
		sum := sha256.Sum256([]byte(guestContent))
		return slices.Concat(record(blocksKind, 1, "", string(list)), record(digestKind, 1, "", string(sum[:])))
	}
	for name, c := range map[string]struct {
		blocks, ranges []byte
		works          int
		code           copywork.Code
	}{
		"the blocks of the local file": {claim(list), deltaTar(t, nil), 4, ""},
		"too few blocks":               {claim(list[20:]), nil, 3, ""},
		"half a block":                 {claim(list[10:]), nil, 3, ""},
		"no digest":                    {record(blocksKind, 1, "", string(list)), nil, 3, ""},
		"a patch of its own":           {claim(list), deltaTar(t, patch(4096, large[:4096], 4096, 0)), 3, copywork.BadArchive},
	} {
		t.Run(name, func(t *testing.T) {
			dst := testkit.TempDir(t)
			testkit.WriteFile(t, dst+"/f", large)
			liar := &deltaLiar{t: t, blocks: c.blocks, ranges: c.ranges, told: make(chan copywork.Request, 10)}
			result := rig.Run(t, rig.Program(t, "sluice", rig.MockHub(t, liar), "sync", "box:/src", dst))
			want := guestContent
			if c.code == "" {
				result.OK()
			} else {
				result.Fails(1, c.code)
				want = large
			}
			treetest.Holds(t, dst, "f="+want)
			rig.Equal(t, "the number of works", len(liar.told), c.works)
			for len(liar.told) > 0 {
				if sync := (<-liar.told).Sync; len(sync.Only)+len(sync.Wanted)+len(sync.Ranges) > 100 {
					t.Errorf("the provider was told more than one path takes: %+v", sync)
				}
			}
		})
	}
}
