package dirsync

import (
	"context"
	"io"
	"slices"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/change"
	"example.com/sluice/internal/tree/internal/record"
	"example.com/sluice/internal/tree/pack"
)

// Transfer is one attempt to carry a diff's changes.
type Transfer struct {
	diff *Diff
	seen map[*node]bool
}

// Transfer starts an attempt.
func (d *Diff) Transfer() *Transfer { return &Transfer{d, map[*node]bool{}} }

// selection is that of the second work, which may well find nothing to include.
func (d *Diff) selection() copywork.Selection {
	sel := d.rules.Selection
	sel.Format = copywork.FormatTar
	sel.Directory = true
	sel.AllowEmpty = true
	sel.Measure = false
	return sel
}

// RequestIn returns the work that applies the changes to the guest's directory at path.
func (d *Diff) RequestIn(path copywork.Path, p copywork.Placement) copywork.Request {
	sync := d.rules.Sync
	sync.Basis = d.dst.Basis()
	sync.Delta = d.HasDeltas()
	return copywork.Request{Kind: copywork.KindSyncIn, Path: path, Placement: p, Sync: sync}
}

// RequestOut returns the work that fetches the changes from the guest's directory at path.
func (d *Diff) RequestOut(path copywork.Path) copywork.Request {
	ranges := d.requestRanges()
	paths := newBloomFilter(d.wanted, copywork.MaxWanted-len(ranges))
	d.src.top.eachWanted("", func(_ *node, rel string) bool {
		paths.add(rel)
		return true
	})
	return copywork.Request{
		Kind:      copywork.KindSyncOut,
		Path:      path,
		Selection: d.selection(),
		Sync:      copywork.Sync{Basis: d.src.Basis(), Wanted: paths, Ranges: ranges},
	}
}

// eachWanted descends where visit returns true.
func (n *node) eachWanted(prefix string, visit func(n *node, rel string) bool) {
	for i := range n.children {
		if c := &n.children[i]; c.decision == wanted {
			if rel := tree.Join(prefix, c.Name); visit(c, rel) {
				c.eachWanted(rel, visit)
			}
		}
	}
}

// Open opens the changes of a sync in, which are in the directory item.
func (t *Transfer) Open(ctx context.Context, item pack.Item) (*pack.Source, error) {
	subset := pack.Subset{Pick: t.pick, Deletions: t.diff.deletions, Delta: t.diff.patchFor}
	sel := t.diff.selection()
	sel.GitIgnore = false // The index has applied the rules, and pick is exact.
	s, err := openIndexed(ctx, sel, item, t.diff.src.Basis(), subset)
	if err != nil {
		return nil, err
	}
	s.Shape.Size = t.diff.Receipt.Bytes
	return s, nil
}

// pick reports whether the entry at rel is to be sent, and notes that the sender has come to it.
func (t *Transfer) pick(rel string) bool {
	n := t.diff.src.top.find(rel)
	if n == nil || n.decision != wanted {
		return false
	}
	t.seen[n] = true
	return true
}

// OpenWanted opens what a sync out asks for.
func OpenWanted(ctx context.Context, v tree.Volume, req copywork.Request) (*pack.Source, error) {
	req.Selection.Format = copywork.FormatTar
	req.Selection.Directory = true
	req.Selection.Measure = false
	deltas, err := requestedRanges(req.Sync.Ranges)
	if err != nil {
		return nil, err
	}
	return openIndexed(
		ctx,
		req.Selection,
		pack.Item{Volume: v, Path: req.Path},
		req.Sync.Basis,
		pack.Subset{Pick: bloomFilter(req.Sync.Wanted).has, Delta: deltas},
	)
}

func openIndexed(
	ctx context.Context,
	sel copywork.Selection,
	item pack.Item,
	indexed string,
	subset pack.Subset,
) (*pack.Source, error) {
	if err := item.Volume.CheckBasis(item.Path, indexed); err != nil {
		return nil, item.Volume.Wrap("read", item.Path, err)
	}
	return pack.OpenSubset(ctx, sel, item, subset)
}

// AddSkips adds to the skips of a transfer's sender those of the diff, and the changes
// that the sender no longer found.
func (t *Transfer) AddSkips(r *copywork.Receipt) (err error) {
	reported := slices.Clone(r.Skipped)
	// Both works of a sync out report an ignore file that they cannot read.
	own := t.diff.Receipt
	fresh := slices.DeleteFunc(
		slices.Clone(own.Skipped),
		func(s copywork.Skip) bool { return slices.Contains(reported, s) },
	)
	r.AddSkips(own.SkippedTotal-int64(len(own.Skipped)-len(fresh)), fresh...)
	t.diff.src.top.eachWanted("", func(n *node, rel string) bool {
		if err != nil || slices.ContainsFunc(reported, func(s copywork.Skip) bool { return s.Path == rel }) {
			return false
		}
		if !t.seen[n] && n.Kind != record.Passage {
			err = tree.Job{Receipt: r}.Skip(t.diff.rules.Selection.Strict, rel, vanished(rel))
			return false
		}
		return true
	})
	return err
}

// StageIn is [change.Stage] for the upload of a sync in. req is the work that [Diff.RequestIn] returned.
func StageIn(
	ctx context.Context,
	v tree.Volume,
	job tree.Job,
	req copywork.Request,
	shape copywork.Shape,
	blob io.Reader,
) (*change.Staged, error) {
	opts := change.SyncOptions{Basis: req.Sync.Basis, MayDelete: req.Sync.Delete}
	if req.Sync.Delta {
		opts.OpenDelta = readPatch
	}
	return change.StageSync(ctx, v, job, req.Path, req.Placement, shape, blob, opts)
}

// Stage is [change.Stage] for the answer to RequestOut.
func (t *Transfer) Stage(
	ctx context.Context,
	v tree.Volume,
	job tree.Job,
	dst copywork.Path,
	p copywork.Placement,
	shape copywork.Shape,
	blob io.Reader,
) (*change.Staged, error) {
	opts := change.SyncOptions{
		Basis:     t.diff.dst.Basis(),
		Accept:    t.accept,
		Deletions: t.diff.deletions,
		OpenDelta: t.diff.readRanges,
	}
	return change.StageSync(ctx, v, job, dst, p, shape, blob, opts)
}

// accept reports whether an entry is one that the source's index showed. A Bloom filter
// lets others through, and a provider can send what it likes.
func (t *Transfer) accept(rel string, isDir bool) bool {
	n := t.diff.src.top.find(rel)
	if n == nil || n.decision == ignored || n.Kind.IsDir() != isDir {
		return false
	}
	t.seen[n] = true
	return true
}
