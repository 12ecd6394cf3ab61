package dirsync

import (
	"cmp"
	"io"
	"slices"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/codec"
	"example.com/sluice/internal/tree/delta"
	"example.com/sluice/internal/tree/internal/record"
	"example.com/sluice/internal/tree/pack"
)

// Deltas cost one more work, and a further read of each file on both sides. These bounds say where that can pay.
const (
	// minDeltaTotal is the least total size of the files that might get a delta. Less is sent sooner than listed.
	minDeltaTotal = 64 << 10
	// minResizedFile is the least size of a file whose size has changed. A shorter one has too few blocks to share any.
	minResizedFile = 64 << 10
	// maxSizeRatio is how many times larger than the other either version of a file may be.
	maxSizeRatio = 8
	// maxDeltaFiles keeps the focus on those files within the size of a request.
	maxDeltaFiles = 20_000
	// maxRangesBytes is the part of a request that a sync out may fill with ranges. Its Bloom filter gets the rest.
	maxRangesBytes = copywork.MaxWanted / 2
)

// candidate is a file that is to be sent, and that might get a delta.
type candidate struct {
	rel  string
	size int64
}

// plannedDelta is the patch for a file, which holds for as long as the file has the key.
type plannedDelta struct {
	key   delta.Key
	patch *delta.Patch
}

// Matched remembers the files of a destination whose blocks have been matched against a list. A provider learns which
// of the blocks that it lists the old file has, and can then fail the transfer. A sync that repeats must not let it
// guess again and again, so it sends such a file whole until the file has been replaced.
type Matched map[string]record.Record

// addOnce remembers a file, and reports whether it was not remembered already. A nil Matched remembers nothing.
func (m Matched) addOnce(rel string, file *node) bool {
	if m == nil {
		return true
	}
	earlier, found := m[rel]
	m[rel] = file.Record
	return !found || earlier.Inode != file.Inode || !earlier.ModTime.Equal(file.ModTime)
}

// noteCandidate remembers a file that is to replace dst, if a delta might pay.
func (d *Diff) noteCandidate(src, dst *node, rel string) {
	if dst == nil || src.Kind != record.File || dst.Kind != record.File {
		return
	}
	smaller := min(src.Size, dst.Size)
	larger := max(src.Size, dst.Size)
	mayPay := smaller == larger && smaller >= delta.MinBlock || smaller >= max(minResizedFile, larger/maxSizeRatio)
	if mayPay && d.rules.Matched.addOnce(rel, dst) {
		d.candidates = append(d.candidates, candidate{rel, src.Size})
	}
}

// BlockQuery returns what to ask of a second index of each side, which [Diff.PlanDeltas] then takes. The source's
// request needs Checksum too. It returns false if deltas cannot pay.
func (d *Diff) BlockQuery() (copywork.Sync, bool) {
	slices.SortStableFunc(d.candidates, func(a, b candidate) int { return cmp.Compare(b.size, a.size) })
	d.candidates = d.candidates[:min(len(d.candidates), maxDeltaFiles)]
	var total int64
	var paths []string
	for _, c := range d.candidates {
		total += c.size
		paths = append(paths, c.rel)
	}
	if total < minDeltaTotal {
		return copywork.Sync{}, false
	}
	return copywork.Sync{Only: Focus(paths), BlockSize: delta.BlockSizeFor(total)}, true
}

// PlanDeltas decides which files are sent as deltas, given the two indexes with blocks.
func (d *Diff) PlanDeltas(src, dst *Index) {
	d.deltas = map[string]plannedDelta{}
	for _, c := range d.candidates {
		next := src.top.find(c.rel)
		old := dst.top.find(c.rel)
		if next == nil || old == nil || next.content == nil || old.content == nil || next.Size != c.size {
			continue
		}
		if patch := delta.Match(*next.content, *old.content); patch != nil {
			d.deltas[c.rel] = plannedDelta{delta.KeyOf(c.rel, next.Size, next.ModTime), patch}
		}
	}
}

// HasDeltas reports whether any file is to be sent as a delta.
func (d *Diff) HasDeltas() bool { return len(d.deltas) > 0 }

// DropDeltas makes later transfers send every file whole.
func (d *Diff) DropDeltas() { d.deltas = nil }

// patchFor is the [pack.Subset.Delta] of a sync in.
func (d *Diff) patchFor(rel string, info tree.Info) pack.Delta {
	planned, ok := d.deltas[rel]
	if !ok || planned.key != delta.KeyOf(rel, info.Size, info.ModTime) {
		return nil
	}
	return planned.patch
}

// readPatch is the [change.SyncOptions.OpenDelta] of a sync in.
func readPatch(_ string, content io.Reader) (*delta.Reader, error) { return delta.NewReader(content) }

// requestRanges returns the ranges for a sync out to ask for. If they do not all fit, the largest files get theirs.
func (d *Diff) requestRanges() []byte {
	var request []byte
	for _, c := range d.candidates {
		planned, ok := d.deltas[c.rel]
		if !ok {
			continue
		}
		if longer := delta.AppendRequest(request, planned.key, planned.patch.Ranges()); len(longer) <= maxRangesBytes {
			request = longer
		}
	}
	return request
}

// requestedRanges returns the [pack.Subset.Delta] of a sync out.
func requestedRanges(request []byte) (func(string, tree.Info) pack.Delta, error) {
	files, err := delta.ParseRequest(request)
	if len(files) == 0 {
		return nil, err
	}
	return func(rel string, info tree.Info) pack.Delta {
		ranges, ok := files[delta.KeyOf(rel, info.Size, info.ModTime)]
		if !ok || !ranges.FitIn(info.Size) {
			return nil
		}
		return ranges
	}, nil
}

// readRanges is the [change.SyncOptions.OpenDelta] of a sync out. The provider supplies only literal bytes.
func (d *Diff) readRanges(rel string, content io.Reader) (*delta.Reader, error) {
	planned, ok := d.deltas[rel]
	if !ok {
		return nil, codec.BadArchive("the provider sent a delta that was not asked for")
	}
	return planned.patch.NewReader(content), nil
}
