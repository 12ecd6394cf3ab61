package record

import (
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
)

// A list of what to delete outlasts an upgrade of the agent, and an index passes
// between releases. This sample is never changed.
func TestVersionOneOfRecordsOpens(t *testing.T) {
	const sample = "\x01" +
		"\x08\x00\xda\x07\x00\x02\x00\x0e\x00\x00" +
		"\x0c\x02\x00\x00\x00\x00\x12\x02d\x00" +
		"\x04\x04\x00\x06\x00\x00\x00\x02l\x06abc" +
		"\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	limits, err := tree.Limits{}.WithDefaults()
	testkit.Must(t, err)
	in := NewReader(strings.NewReader(sample), limits)
	got := []Record{in.Top}
	for dir := range in.Level(1) {
		got = slices.AppendSeq(append(got, dir), in.Level(2))
	}
	testkit.Must(t, in.Finish())
	epoch := time.Unix(0, 0).UTC()
	want := []Record{
		{Kind: Dir, Mode: 0o755, ModTime: epoch.Add(time.Second), Inode: 7},
		{Kind: Obstacle, Name: "d", ModTime: epoch, Inode: 9},
		{Kind: Link, Name: "l", Size: 3, ModTime: epoch, Text: "abc"},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

// The index of a sync with ignore rules or blocks can wait in the hub's spool across an upgrade. This sample is never
// changed.
func TestVersionTwoOfAnIndexOpens(t *testing.T) {
	const sample = "\x02" +
		"\x08\x00\xda\x07\x00\x00\x00\x00\x00\x00" +
		"\x16\x02\x00\x00\x00\x00\x00\x06*.o\x02r" +
		"\x02\x02\x00\x06\x00\x00\x00\x02f\x00" +
		"\x18\x02\x00\x00\x00\x00\x00\x00\x0cblocks" +
		"\x1a\x02\x00\x00\x00\x00\x00\x00\x0cdigest" +
		"\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	limits, err := tree.Limits{}.WithDefaults()
	testkit.Must(t, err)
	in := NewIndexReader(strings.NewReader(sample), limits)
	got := slices.AppendSeq([]Record{in.Top}, in.All())
	testkit.Must(t, in.Finish())
	epoch := time.Unix(0, 0).UTC()
	want := []Record{
		{Kind: Dir, Mode: 0o755, ModTime: epoch},
		{Kind: Rule, Name: "*.o", ModTime: epoch, Text: "r"},
		{Kind: File, Name: "f", Size: 3, ModTime: epoch},
		{Kind: Blocks, ModTime: epoch, Text: "blocks"},
		{Kind: Digest, ModTime: epoch, Text: "digest"},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}
