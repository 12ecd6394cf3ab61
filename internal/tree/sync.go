package tree

import (
	"archive/tar"
	"context"
	"io"
	"slices"

	"example.com/sluice/copywork"
)

// A sync takes two works, and its client compares the indexes in both directions.
//
// In, the client sends a tar of the changes that starts with the list of what to delete.
// Out, it asks for the changes by a Bloom filter of their paths, and makes that list
// itself, so a provider neither learns what the client has nor names what it deletes.
// Either receiver publishes the changes and the deletions by one plan.

// doomedEntry is the list's name in a tar. No file can have it.
const doomedEntry = copywork.StagingPrefix + "doomed"

func doomedName(id string) string { return stagingName(id) + "-doomed" }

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
	sel.Format, sel.Directory, sel.AllowEmpty, sel.Measure = copywork.FormatTar, true, true, false
	return sel
}

// RequestIn returns the work that applies the changes to the guest's directory at path.
func (d *Diff) RequestIn(path copywork.Path, p copywork.Placement) copywork.Request {
	sync := d.rules.Sync
	sync.Basis = d.dst.Basis()
	return copywork.Request{Kind: copywork.KindSyncIn, Path: path, Placement: p, Sync: sync}
}

// RequestOut returns the work that fetches the changes from the guest's directory at path.
func (d *Diff) RequestOut(path copywork.Path) copywork.Request {
	filter := newBloom(d.wanted)
	d.src.top.eachWanted("", func(_ *node, rel string) bool { filter.add(rel); return true })
	return copywork.Request{Kind: copywork.KindSyncOut, Path: path, Selection: d.selection(), Sync: copywork.Sync{Basis: d.src.Basis(), Wanted: filter}}
}

// eachWanted descends where visit returns true.
func (n *node) eachWanted(prefix string, visit func(n *node, rel string) bool) {
	for i := range n.children {
		if c := &n.children[i]; c.verdict == wanted {
			if rel := joinShown(prefix, c.name); visit(c, rel) {
				c.eachWanted(rel, visit)
			}
		}
	}
}

// Open opens the changes of a sync in, which are in the directory item.
func (t *Transfer) Open(ctx context.Context, item Item) (*Source, error) {
	s, err := openPart(ctx, t.diff.selection(), item, t.diff.src.Basis(), func(rel string) bool {
		n := t.diff.src.top.find(rel)
		if n == nil || n.verdict != wanted {
			return false
		}
		t.seen[n] = true
		return true
	})
	if err == nil {
		s.Shape.Size, s.doomed = t.diff.Receipt.Bytes, t.diff.doomed
	}
	return s, err
}

func (p *packer) sendDoomed() error {
	if p.doomed == nil {
		return nil
	}
	err := p.write(&tar.Header{Typeflag: tar.TypeReg, Name: doomedEntry, Size: int64(len(p.doomed))})
	if err == nil {
		_, err = p.tar.Write(p.doomed)
	}
	return err
}

// OpenWanted opens what a sync out asks for.
func (v Volume) OpenWanted(ctx context.Context, req copywork.Request) (*Source, error) {
	req.Selection.Format, req.Selection.Directory, req.Selection.Measure = copywork.FormatTar, true, false
	return openPart(ctx, req.Selection, Item{Volume: v, Path: req.Path}, req.Sync.Basis, bloom(req.Sync.Wanted).has)
}

func openPart(ctx context.Context, sel copywork.Selection, item Item, indexed string, pick func(rel string) bool) (*Source, error) {
	if err := item.Volume.checkBasis(item.Path, indexed); err != nil {
		return nil, item.Volume.within("read", item.Path, err)
	}
	s, err := Open(ctx, sel, item)
	if err == nil {
		s.pick = pick
	}
	return s, err
}

// checkBasis fails if a directory was indexed and is no longer at path. The changes to
// one tree, or to one incarnation, would make nonsense of another.
func (v Volume) checkBasis(path copywork.Path, indexed string) error {
	there, err := v.look(path)
	if err == nil && indexed != "" && (!there.exists || basis(there.ID) != indexed) {
		return copywork.Errorf(copywork.SourceChanged, "%s was removed or replaced during the sync", v.show(path)).WithRemedy("Nothing was changed. Try again.")
	}
	return err
}

// Account adds to the skips of a transfer's sender those of the diff, and the changes
// that the sender no longer found.
func (t *Transfer) Account(r *copywork.Receipt) (err error) {
	reported := slices.Clone(r.Skipped)
	r.AddSkips(t.diff.Receipt.SkippedTotal, t.diff.Receipt.Skipped...)
	t.diff.src.top.eachWanted("", func(n *node, rel string) bool {
		if err != nil || slices.ContainsFunc(reported, func(s copywork.Skip) bool { return s.Path == rel }) {
			return false
		}
		if !t.seen[n] && n.kind != kindPassage {
			err = Job{Receipt: r}.skip(t.diff.rules.Selection.Strict, rel, vanished(rel))
			return false
		}
		return true
	})
	return err
}

// syncing is what a sync's receiver knows besides its blob.
type syncing struct {
	basis string
	// transfer is set on the client, which knows what it asked for.
	transfer *Transfer
	// mayDelete lets the tar bring a list of what to delete.
	mayDelete bool
	// list is the list of what to delete, if that is in memory and not staged.
	list []byte
	// noRoom says why a list that came with the tar could not be staged.
	noRoom error
}

// Receive is Stage for a work that uploads.
func (v Volume) Receive(ctx context.Context, job Job, req copywork.Request, shape copywork.Shape, blob io.Reader) (*Staged, error) {
	if req.Kind != copywork.KindSyncIn {
		return v.Stage(ctx, job, req.Path, req.Placement, shape, blob)
	}
	return v.stageSync(ctx, job, req.Path, req.Placement, shape, blob, &syncing{basis: req.Sync.Basis, mayDelete: req.Sync.Delete})
}

// Stage is [Volume.Stage] for the answer to RequestOut.
func (t *Transfer) Stage(ctx context.Context, v Volume, job Job, dst copywork.Path, p copywork.Placement, shape copywork.Shape, blob io.Reader) (*Staged, error) {
	return v.stageSync(ctx, job, dst, p, shape, blob, &syncing{basis: t.diff.dst.Basis(), transfer: t, list: t.diff.doomed})
}

func (v Volume) stageSync(ctx context.Context, job Job, dst copywork.Path, p copywork.Placement, shape copywork.Shape, blob io.Reader, sync *syncing) (*Staged, error) {
	if shape.Format != copywork.FormatTar || p.Replace || !p.Name.IsZero() {
		return nil, copywork.Errorf(copywork.InvalidRequest, "a sync takes a tar of a directory's contents, and merges it")
	}
	if err := v.checkBasis(dst, sync.basis); err != nil {
		return nil, v.within("write", dst, err)
	}
	return (&Staged{v: v, job: job, placement: p, shape: shape, sync: sync}).receive(ctx, dst, blob)
}

// admits reports whether an entry is one that the source's index showed. A Bloom filter
// lets others through, and a provider can send what it likes.
func (y *syncing) admits(path copywork.Path, hdr *tar.Header) bool {
	if y == nil || y.transfer == nil {
		return true
	}
	n := y.transfer.diff.src.top.find(relative(path))
	if n == nil || n.verdict == ignored || n.kind.isDir() != (hdr.Typeflag == tar.TypeDir) {
		return false
	}
	y.transfer.seen[n] = true
	return true
}
