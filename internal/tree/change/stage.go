package change

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/codec"
	"example.com/sluice/internal/tree/etag"
	"example.com/sluice/internal/tree/internal/fsync"
)

// Staged is a copy that has fully arrived, is verified and durable, and waits under a staging name on its destination's
// filesystem.
type Staged struct {
	v         tree.Volume
	job       tree.Job
	placement copywork.Placement
	shape     copywork.Shape
	condition copywork.Condition
	plan      Plan
	anchor    tree.Dir // holds the staging name
	anchorID  tree.FileID
	// existing is what was at the target when the copy began. merges says that it is a directory that stays.
	existing tree.Entry
	merges   bool
	// file is the staged file of a copy that is not a tree. It is suspended.
	file tree.Writer
	// namedByCaller says that the caller named the target itself, and not the directory that holds it.
	namedByCaller bool
	top           tree.Attr
	meter         tree.Meter
	floor         spaceFloor
	unpacked      Unpacked   // nil unless the blob is one
	sync          *syncState // nil for a copy
}

// Stage unpacks blob under a staging name near dst. It reads blob to its end, so blob must fail instead of ending if
// its bytes are not the sender's. After an error, nothing is left behind. Otherwise the caller must Discard or Close
// the result.
func Stage(
	ctx context.Context,
	v tree.Volume,
	job tree.Job,
	dst copywork.Path,
	p copywork.Placement,
	shape copywork.Shape,
	blob io.Reader,
) (*Staged, error) {
	return (&Staged{v: v, job: job, placement: p, shape: shape}).receive(ctx, dst, blob)
}

// StageRequest is [Stage] for a request that may have a condition, which applies to the copy's target. If the
// condition is false already, StageRequest fails before it reads blob. [Staged.Plan] and [Publish] judge it again.
func StageRequest(
	ctx context.Context,
	v tree.Volume,
	job tree.Job,
	req copywork.Request,
	shape copywork.Shape,
	blob io.Reader,
) (*Staged, error) {
	s := &Staged{v: v, job: job, placement: req.Placement, shape: shape, condition: req.Condition}
	return s.receive(ctx, req.Path, blob)
}

func (s *Staged) receive(ctx context.Context, dst copywork.Path, blob io.Reader) (*Staged, error) {
	s.meter.Limits = s.v.Limits
	s.unpacked, _ = blob.(Unpacked)
	if err := s.locate(ctx, dst); err != nil {
		return nil, s.v.Wrap("write", dst, err)
	}
	receive := s.receiveFile
	if s.isTree() {
		receive = s.receiveTree
	}
	if err := receive(ctx, blob); err != nil {
		if errors.Is(s.checkAnchor(), tree.ErrDisturbed) {
			err = tree.ErrDisturbed
		}
		s.Discard()
		return nil, s.v.Wrap("write", s.plan.Target, err)
	}
	return s, nil
}

func (s *Staged) isTree() bool     { return s.shape.Format == copywork.FormatTar }
func (s *Staged) tempName() string { return stagingName(s.job.ID) }

// takesSourceAttrs reports whether the target stands for the source directory itself, and
// so takes its mode and time, or is just where the contents go.
func (s *Staged) takesSourceAttrs() bool { return !s.placement.Name.IsZero() && s.shape.Mode != nil }

// Target returns the path that the copy will have.
func (s *Staged) Target() copywork.Path { return s.plan.Target }

// locate chooses the target, and the directory to stage in.
func (s *Staged) locate(ctx context.Context, dst copywork.Path) error {
	p := s.placement
	target, there, err := place(s.v, dst, p, s.isTree())
	// A false condition is reported first, even if the copy would not fit on what is there.
	if _, refusal := etag.Check(ctx, s.v, target, s.condition); refusal != nil {
		return refusal
	}
	if err != nil {
		return err
	}
	replace := p.Replace && s.isTree()
	if replace && target.IsRoot() {
		return copywork.Errorf(copywork.MountBoundary, "a root or mount point cannot be swapped").
			WithRemedy("Replace a directory inside it, or merge without --replace.")
	}
	s.job.Receipt.Path = target.String()
	s.plan = Plan{
		Work:    s.job.ID,
		Target:  target,
		Owner:   cmp.Or(p.Owner, s.v.Owner),
		NoSync:  p.NoFsync,
		Private: p.Private && !s.isTree(),
	}
	s.existing = there
	s.namedByCaller = target == dst
	s.merges = there.Mode.IsDir() && !replace
	s.top = s.topAttr(there)

	// A merge stages inside its target, which may be the only writable directory. It stages beside the target if that
	// is read-only in the way that an earlier copy of the same tree would have left it.
	near := target.Dir()
	lockedByEarlierCopy := isLocked(there.Mode) && (isLocked(s.top.Mode) || s.takesSourceAttrs())
	if s.merges && !lockedByEarlierCopy {
		near = target
	}
	if s.anchor, s.plan.Anchor, err = s.v.Descend(near); err != nil {
		return err
	}
	s.floor = spaceFloor{dir: s.anchor, keep: s.v.Limits.FreeFloor}
	info, err := s.anchor.Stat()
	if err != nil {
		s.Close()
	}
	s.anchorID = info.ID
	return err
}

// topAttr returns the attributes of the copy's top, which takes the place of there.
func (s *Staged) topAttr(there tree.Entry) tree.Attr {
	attr := tree.Attr{Mode: defaultFileMode, ModTime: s.shape.ModTime, Owner: s.plan.Owner}
	switch {
	case s.isTree() && s.placement.Private:
		attr.Mode = ownerAll
	case s.shape.Mode != nil:
		attr.Mode = s.shape.Mode.Perm()
	case s.isTree():
		attr.Mode = defaultDirMode
	case there.Exists && there.Mode.IsRegular():
		attr.Mode = there.Mode.Perm()
	}
	return attr
}

// checkAnchor fails with ErrDisturbed if the anchor's path no longer leads to the anchor.
func (s *Staged) checkAnchor() error {
	there, err := s.v.Lookup(s.plan.Anchor)
	if transient.Is(err) {
		return err
	}
	if err != nil || !there.Exists || there.ID != s.anchorID {
		return tree.ErrDisturbed
	}
	return nil
}

func (s *Staged) receiveFile(ctx context.Context, blob io.Reader) error {
	at := s.v.Show(s.plan.Target)
	if s.shape.Size > int64(s.v.Limits.Bytes) {
		return s.meter.AddBytes(s.shape.Size)
	}
	w, err := s.anchor.Draft(s.tempName())
	if err != nil {
		return s.v.Explain(s.v.Show(s.plan.Anchor), err)
	}
	defer w.Close()
	content, err := codec.Decompress(blob, s.shape)
	if err != nil {
		return err
	}
	defer content.Close()
	// The blob's own digest is the file's, unless the blob is compressed.
	var from io.Reader = content
	digest := sha256.New()
	if s.shape.Zstd {
		from = io.TeeReader(content, digest)
	}
	size, err := s.cloneOrWrite(ctx, w, from, s.meter.AddBytes)
	if err == nil {
		err = s.finishFile(w)
	}
	if err != nil {
		return s.v.Explain(at, err)
	}
	s.job.Receipt.Files = 1
	s.job.Receipt.Bytes = size
	if s.shape.Zstd {
		s.job.Receipt.SHA256 = hex.EncodeToString(digest.Sum(nil))
	}
	return s.recordTempID()
}

// finishFile links before it syncs, so that the link count is durable too.
func (s *Staged) finishFile(w tree.Writer) error {
	crash.At("tree.received")
	if err := w.SetAttr(s.top); err != nil {
		return err
	}
	if err := w.Link(); err != nil {
		return err
	}
	if err := s.syncTemp(w); err != nil {
		return err
	}
	s.file = w
	return w.Suspend()
}

func (s *Staged) receiveTree(ctx context.Context, blob io.Reader) error {
	entries, done, err := s.openEntries(blob)
	if err != nil {
		return err
	}
	defer done()
	u := &unpacker{Staged: s, archive: entries}
	first, err := u.firstEntry()
	if err != nil {
		return err
	}
	if s.sync != nil {
		s.plan.deletionsInMemory = s.sync.list
		if first == nil && s.sync.list != nil {
			s.plan.onlyDeletes = true
			return nil
		}
		if s.sync.noRoom != nil {
			return s.sync.noRoom
		}
	}
	at := s.v.Show(s.plan.Anchor)
	if err := s.anchor.Mkdir(s.tempName(), defaultDirMode); err != nil {
		return s.v.Explain(at, err)
	}
	root, err := s.anchor.OpenDir(s.tempName())
	if err != nil {
		return s.v.Explain(at, err)
	}
	defer root.Close()
	if err := u.unpack(ctx, root, first); err != nil {
		return err
	}
	crash.At("tree.received")
	if err := s.syncTemp(root); err != nil {
		return s.v.Explain(at, err)
	}
	if err := s.recordTempID(); err != nil {
		return err
	}
	return s.explainTemp(requireID(root, s.plan.ID))
}

// syncTemp makes a part of the staging area durable. Unlike a failure of Plan.sync, its failure may be transient,
// because the next attempt stages everything anew.
func (s *Staged) syncTemp(part fsync.File) error {
	if s.plan.NoSync {
		return nil
	}
	return part.Sync()
}

// needsDurableName reports whether the staging name must be on disk before the copy is published. Only a plan that is
// finished after a power cut needs that. A client never finishes one, and work that nobody was promised may instead end
// as outcome_unknown.
func (s *Staged) needsDurableName() bool { return s.isTree() || !s.v.Local && !s.job.Unpromised }

// recordTempID makes the staging name durable, if need be, and remembers its inode, by which
// Publish knows after a crash whether the rename happened.
func (s *Staged) recordTempID() error {
	info, err := s.anchor.Lstat(s.tempName())
	if errors.Is(err, fs.ErrNotExist) ||
		err == nil && (info.Mode.IsDir() != s.isTree() || info.Mode&^fs.ModeDir&fs.ModeType != 0) {
		return tree.ErrDisturbed
	}
	if err == nil && s.needsDurableName() {
		err = s.syncTemp(s.anchor)
	}
	if err != nil {
		return s.v.Explain(s.v.Show(s.plan.Anchor), err)
	}
	s.plan.ID = info.ID
	return nil
}

// Discard removes what was staged, wherever its directory has been moved to.
func (s *Staged) Discard() {
	_, _ = removeAll(s.anchor, s.tempName()) // the failure that led here matters more
	if s.sync != nil {
		_ = s.anchor.Remove(deletionsName(s.job.ID))
	}
	s.Close()
}

// Close leaves what was staged to Publish and Finish.
func (s *Staged) Close() { s.v.Release(s.anchor) }
