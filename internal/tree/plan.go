package tree

import (
	"context"

	"example.com/sluice/internal/transient"
)

// Plan decides how to publish, and refuses now what would fail halfway. The
// caller holds the fence on Target.
func (s *Staged) Plan(ctx context.Context) (Plan, error) {
	if err := s.checkStaged(); err != nil {
		return Plan{}, s.v.within("write", s.plan.Target, err)
	}
	plan, err := s.choose(ctx)
	return plan, s.v.within("write", s.plan.Target, err)
}

// checkStaged fails with ErrDisturbed unless the copy is still where it was staged.
func (s *Staged) checkStaged() error {
	if s.plan.onlyDeletes {
		return s.checkAnchor()
	}
	info, err := s.anchor.Lstat(s.name())
	if transient.Is(err) {
		return s.v.explain(s.v.show(s.plan.Anchor), err)
	}
	if err != nil || info.ID != s.plan.ID {
		return ErrDisturbed
	}
	return s.checkAnchor()
}

func (s *Staged) choose(ctx context.Context) (Plan, error) {
	plan, at := s.plan, s.v.show(s.plan.Target)
	there, err := s.v.look(plan.Target)
	if err != nil {
		return plan, err
	}
	if err := s.v.fits(at, there, s.isTree()); err != nil {
		return plan, err
	}
	// A target that is the anchor has been recognised already.
	if s.sync != nil && plan.Anchor != plan.Target {
		if err := s.v.checkBasis(plan.Target, s.sync.basis); err != nil {
			return plan, err
		}
	}
	plan.Action = actPut
	if !s.isTree() {
		if s.named {
			if err := s.v.checkNotLinkToDirectory(plan.Target, there); err != nil {
				return plan, err
			}
		}
		return plan, s.keepMode(there)
	}
	if locked(s.top.Mode) {
		plan.Top = &s.top
	}
	switch {
	case !there.exists:
		return plan, s.handOverTop()
	case s.placement.Replace:
		plan.Action = actReplace
		if _, err := s.v.survey(ctx, plan.Target); err != nil {
			return plan, err
		}
		return plan, s.handOverTop()
	}
	// A directory that exists keeps its owner.
	plan.Action, plan.Top = actMerge, nil
	if s.sync != nil {
		plan.Action = actSync
	}
	if s.toNamesake() {
		plan.Top = &Attr{Mode: s.top.Mode, ModTime: s.top.ModTime}
	} else if locked(there.Mode) {
		plan.Top = &Attr{Mode: there.Mode.Perm()}
	}
	if plan.onlyDeletes {
		return plan, nil
	}
	return plan, s.v.checkMerge(ctx, plan)
}

// keepMode gives a file that came with no mode that of the file which it replaces. That is known only inside the
// fence, because the file may have been made or changed while the copy arrived.
func (s *Staged) keepMode(there found) error {
	attr := s.topAttr(there)
	if attr.Mode == s.top.Mode {
		return nil
	}
	if err := s.anchor.Resume(s.file); err != nil {
		return s.explainStaging(err)
	}
	defer s.file.Close()
	if err := s.file.SetAttr(attr); err != nil {
		return s.explainStaging(err)
	}
	s.top = attr
	return s.explainStaging(s.syncStaged(s.file))
}

// explainStaging explains an error about something that was staged, and must therefore exist.
func (s *Staged) explainStaging(err error) error {
	switch {
	case err == nil:
		return nil
	case isGone(err):
		return ErrDisturbed
	}
	return s.v.explain(s.v.show(s.plan.Target), err)
}

// handOverTop gives the staging directory the attributes of the tree's top, once it is known to become that top.
// The staging directory of a merge never becomes writable for the guest, who could otherwise have the merge put
// files where the guest may not write.
func (s *Staged) handOverTop() error {
	root, err := s.anchor.OpenDir(s.name())
	if err != nil {
		return s.explainStaging(err)
	}
	defer root.Close()
	if err := requireID(root, s.plan.ID); err != nil {
		return s.explainStaging(err)
	}
	// The top stays open to its owner until Finish, so that it can be moved.
	open := s.top
	open.Mode |= ownerAll
	if err := root.SetAttr(open); err != nil {
		return s.explainStaging(err)
	}
	return s.explainStaging(s.syncStaged(root))
}
