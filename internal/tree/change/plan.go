package change

import (
	"context"

	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/etag"
)

// Plan decides how to publish, and refuses now what would fail halfway. The
// caller holds the fence on Target.
func (s *Staged) Plan(ctx context.Context) (Plan, error) {
	if err := s.checkUndisturbed(); err != nil {
		return Plan{}, s.v.Wrap("write", s.plan.Target, err)
	}
	condition, err := etag.Check(ctx, s.v, s.plan.Target, s.condition)
	if err != nil {
		return Plan{}, s.v.Wrap("write", s.plan.Target, err)
	}
	s.plan.Condition = condition
	plan, err := s.chooseAction(ctx)
	return plan, s.v.Wrap("write", s.plan.Target, err)
}

// checkUndisturbed fails with ErrDisturbed unless the copy is still where it was staged.
func (s *Staged) checkUndisturbed() error {
	if s.plan.onlyDeletes {
		return s.checkAnchor()
	}
	info, err := s.anchor.Lstat(s.tempName())
	if transient.Is(err) {
		return s.v.Explain(s.v.Show(s.plan.Anchor), err)
	}
	if err != nil || info.ID != s.plan.ID {
		return tree.ErrDisturbed
	}
	return s.checkAnchor()
}

func (s *Staged) chooseAction(ctx context.Context) (Plan, error) {
	plan := s.plan
	at := s.v.Show(s.plan.Target)
	there, err := s.v.Lookup(plan.Target)
	if err != nil {
		return plan, err
	}
	if err := s.v.CheckFits(at, there, s.isTree()); err != nil {
		return plan, err
	}
	// A target that is the anchor has been recognised already.
	if s.sync != nil && plan.Anchor != plan.Target {
		if err := s.v.CheckBasis(plan.Target, s.sync.Basis); err != nil {
			return plan, err
		}
	}
	plan.Action = actPut
	if !s.isTree() {
		if s.namedByCaller {
			if err := checkNotLinkToDirectory(s.v, plan.Target, there); err != nil {
				return plan, err
			}
		}
		return plan, s.inheritMode(there)
	}
	if isLocked(s.top.Mode) {
		plan.Top = &s.top
	}
	switch {
	case !there.Exists:
		return plan, s.applyTopAttr()
	case s.placement.Replace:
		plan.Action = actReplace
		if _, err := countRemovable(ctx, s.v, plan.Target); err != nil {
			return plan, err
		}
		return plan, s.applyTopAttr()
	}
	// A directory that exists keeps its owner.
	plan.Action = actMerge
	plan.Top = nil
	if s.sync != nil {
		plan.Action = actSync
	}
	if s.takesSourceAttrs() {
		plan.Top = &tree.Attr{Mode: s.top.Mode, ModTime: s.top.ModTime}
	} else if isLocked(there.Mode) {
		plan.Top = &tree.Attr{Mode: there.Mode.Perm()}
	}
	if plan.onlyDeletes {
		return plan, nil
	}
	return plan, checkMerge(ctx, s.v, plan)
}

// inheritMode gives a file that came with no mode that of the file which it replaces. That is known only inside the
// fence, because the file may have been made or changed while the copy arrived.
func (s *Staged) inheritMode(there tree.Entry) error {
	attr := s.topAttr(there)
	if attr.Mode == s.top.Mode {
		return nil
	}
	if err := s.anchor.Resume(s.file); err != nil {
		return s.explainTemp(err)
	}
	defer s.file.Close()
	if err := s.file.SetAttr(attr); err != nil {
		return s.explainTemp(err)
	}
	s.top = attr
	return s.explainTemp(s.syncTemp(s.file))
}

// explainTemp explains an error about something that was staged, and must therefore exist.
func (s *Staged) explainTemp(err error) error {
	switch {
	case err == nil:
		return nil
	case isGone(err):
		return tree.ErrDisturbed
	}
	return s.v.Explain(s.v.Show(s.plan.Target), err)
}

// applyTopAttr gives the staging directory the attributes of the tree's top, once it is known to become that top.
// The staging directory of a merge never becomes writable for the guest, who could otherwise have the merge put
// files where the guest may not write.
func (s *Staged) applyTopAttr() error {
	root, err := s.anchor.OpenDir(s.tempName())
	if err != nil {
		return s.explainTemp(err)
	}
	defer root.Close()
	if err := requireID(root, s.plan.ID); err != nil {
		return s.explainTemp(err)
	}
	// The top stays open to its owner until Finish, so that it can be moved.
	open := s.top
	open.Mode |= ownerAll
	if err := root.SetAttr(open); err != nil {
		return s.explainTemp(err)
	}
	return s.explainTemp(s.syncTemp(root))
}
