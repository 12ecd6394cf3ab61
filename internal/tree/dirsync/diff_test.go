package dirsync

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/delta"
	"example.com/sluice/internal/tree/internal/record"
)

func TestBloomMissesNothing(t *testing.T) {
	const strangers = 20_000
	for members, mostMistaken := range map[int]int{0: 0, 100: 0, 30_000: 0, 200_000: strangers / 100} {
		b := newBloomFilter(members, copywork.MaxWanted)
		for i := range members {
			b.add(strconv.Itoa(i))
		}
		mistaken := 0
		for i := range members + strangers {
			if has := b.has(strconv.Itoa(i)); i < members && !has {
				t.Fatalf("it lacks member %d of %d", i, members)
			} else if i >= members && has {
				mistaken++
			}
		}
		if mistaken > mostMistaken || len(b) > copywork.MaxWanted {
			t.Errorf("with %d members in %d bytes, it took %d others for members", members, len(b), mistaken)
		}
	}
}

// flat encodes an index of files.
func flat(files ...record.Record) []byte {
	out := record.Append(nil, 0, record.Record{Kind: record.Dir})
	for _, r := range files {
		r.Kind = record.File
		out = record.Append(out, 1, r)
	}
	return record.AppendEnd(out)
}

func mustIndex(t *testing.T, data []byte) *Index {
	limits, _ := tree.Limits{}.WithDefaults()
	x, err := buildIndex(bytes.NewReader(data), limits)
	testkit.Must(t, err)
	return x
}

func TestDiffOnWindows(t *testing.T) {
	second := time.Date(1981, time.February, 3, 4, 5, 6, 0, time.UTC)
	src := flat(
		record.Record{Name: "README", Mode: 0o755, ModTime: second.Add(199)},
		record.Record{Name: "same", Mode: 0o755, ModTime: second.Add(199)},
	)
	dst := flat(
		record.Record{Name: "readme", Mode: 0o666, ModTime: second.Add(100)},
		record.Record{Name: "same", Mode: 0o666, ModTime: second.Add(100)},
	)
	for windows, want := range map[bool][2]int64{false: {2, 1}, true: {1, 0}} {
		d, err := Compare(mustIndex(t, src), mustIndex(t, dst), Rules{Sync: copywork.Sync{Delete: true}, Windows: windows})
		testkit.Must(t, err)
		if got := [2]int64{d.Receipt.Files, d.Receipt.Deleted}; got != want {
			t.Errorf("with Windows %v, it sends and deletes %v, want %v", windows, got, want)
		}
	}
}

func TestAnIndexHoldsABoundedNumberOfBlocks(t *testing.T) {
	const perRecord = 1000
	list := strings.Repeat(string(delta.Block{Size: 1}.Append(nil)), perRecord)
	data := record.AppendExtendedTop(nil, record.Record{Kind: record.Dir})
	data = record.Append(data, 1, record.Record{Kind: record.File, Name: "a"})
	data = append(
		data,
		bytes.Repeat(record.Append(nil, 1, record.Record{Kind: record.Blocks, Text: list}), maxBlocks/perRecord+1)...)
	limits, _ := tree.Limits{}.WithDefaults()
	if _, err := buildIndex(bytes.NewReader(record.AppendEnd(data)), limits); !errors.Is(err, copywork.LimitExceeded) {
		t.Errorf("the error is %v", err)
	}
}

// FuzzIndex has a provider list anything. No part of a listing may pass for a whole one, and
// what the client then deletes must be a list that it can read itself.
func FuzzIndex(f *testing.F) {
	mine := flat(record.Record{Name: "a"}, record.Record{Name: "b"})
	f.Add(flat(record.Record{Name: "a", Size: 1}, record.Record{Name: "c", Text: "sum"}))
	f.Add(
		record.AppendEnd(
			record.Append(
				record.Append(
					record.Append(nil, 0, record.Record{Kind: record.Dir}),
					1,
					record.Record{Name: "a", Kind: record.Dir},
				),
				2,
				record.Record{Name: "l", Kind: record.Link},
			),
		),
	)
	extended := record.AppendExtendedTop(nil, record.Record{Kind: record.Dir})
	for _, r := range []record.Record{
		{Kind: record.Rule},
		{Kind: record.Rule, Name: "src/", Text: "/src/b"},
		{Kind: record.File, Name: "a", Size: 9},
		{Kind: record.Blocks, Text: string(delta.Block{Size: 9}.Append(nil))},
		{Kind: record.Digest, Text: "sum"},
	} {
		extended = record.Append(extended, 1, r)
	}
	f.Add(record.AppendEnd(extended))
	rules := Rules{
		Selection:  copywork.Selection{GitIgnore: true},
		Sync:       copywork.Sync{Delete: true},
		DryRun:     true,
		GuardLinks: true,
	}
	limits, _ := tree.Limits{}.WithDefaults()
	f.Fuzz(func(t *testing.T, data []byte) {
		src, err := buildIndex(bytes.NewReader(data), limits)
		if err != nil {
			return
		}
		for cut := range min(len(data), 200) {
			if _, err := buildIndex(bytes.NewReader(data[:cut]), limits); err == nil {
				t.Fatalf("its first %d bytes pass for an index", cut)
			}
		}
		d, err := Compare(src, mustIndex(t, mine), rules)
		if err != nil {
			return
		}
		for _, change := range d.Receipt.Changes {
			if _, err := copywork.ParsePath(change.Path); err != nil {
				t.Fatal(err)
			}
		}
		if d.deletions != nil {
			testkit.Must(t, record.NewReader(bytes.NewReader(d.deletions), limits).Finish())
		}
	})
}
