package tree

import (
	"cmp"
	"context"
	"errors"

	"example.com/sluice/copywork"
)

// PlanEdit checks a removal, move or mkdir and plans it. The caller holds the
// fence on the request's paths.
func (v Volume) PlanEdit(ctx context.Context, job Job, req copywork.Request) (Plan, error) {
	plan := Plan{Work: job.ID, Target: req.Path, Owner: cmp.Or(req.Placement.Owner, v.Owner), NoSync: req.Placement.NoFsync}
	var err error
	switch req.Kind {
	case copywork.KindRemove:
		err = v.within("remove", req.Path, v.planRemove(ctx, &plan, job.Receipt, req))
	case copywork.KindMove:
		err = v.within("move", req.Path, v.planMove(&plan, req))
	default:
		plan.Action = actMkdir
		_, _, err = v.place(req.Path, copywork.Placement{}, true)
		err = v.within("make", req.Path, err)
	}
	if err == nil {
		job.Receipt.Path = plan.Target.String()
	}
	return plan, err
}

// findSubject finds what a removal or move acts on. That may be a symlink,
// which is then removed or moved itself.
func (v Volume) findSubject(req copywork.Request) (found, error) {
	if req.Path.IsRoot() {
		return found{}, copywork.Errorf(copywork.InvalidPath, "it is the sandbox's root").WithRemedy("Name something inside it.")
	}
	there, err := v.find(req.Path)
	if err == nil && req.Selection.Directory && !there.Mode.IsDir() {
		err = v.notDirectory(v.show(req.Path), there)
	}
	return there, err
}

func (v Volume) planRemove(ctx context.Context, plan *Plan, receipt *copywork.Receipt, req copywork.Request) error {
	there, err := v.findSubject(req)
	if err != nil {
		return err
	}
	if there.Mode.IsDir() && !req.Recursive {
		return isDirectory(v.show(req.Path), "Remove it with -r (over HTTP, recursive=true).")
	}
	doomed, err := v.survey(ctx, req.Path)
	receipt.Files, receipt.Bytes = doomed.files, doomed.bytes
	plan.Action, plan.Anchor, plan.ID = actRemove, req.Path.Dir(), there.ID
	return err
}

// errRemoveInPlace says that what is to be removed cannot be given the staging name first. An overlay cannot rename
// a directory of its lower layer, and a full disk may have no room for the new name.
var errRemoveInPlace = copywork.Errorf(copywork.Unsupported, "it cannot be removed in one step")

// remove takes the target's name away in one step, and leaves the rest to Finish. Where the filesystem cannot do
// that, it removes one entry after another.
func (v Volume) remove(plan Plan, receipt *copywork.Receipt) error {
	from, to := plan.ends()
	if err := v.rename(plan, from, to); !errors.Is(err, errRemoveInPlace) {
		return err
	}
	return v.in(from.dir, func(dir Dir) error {
		removed, err := removeAll(dir, from.name)
		if err == nil {
			err = plan.sync(dir)
		}
		if err == nil {
			return nil
		}
		total := receipt.Files
		receipt.Files, receipt.Bytes = removed.files, removed.bytes
		return partial(v.explain("something in it", err), "the removal stopped after %d of %d files", removed.files, total).
			WithRemedy("Mend the cause, and remove it again.")
	})
}

// confirmRemoved ends a resumed removal that left nothing under the staging name, as one in place does.
func (v Volume) confirmRemoved(plan Plan) error {
	return v.in(plan.Anchor, func(dir Dir) error {
		there, err := lookIn(dir, plan.Target.Base().String())
		if err != nil {
			return err
		}
		if there.exists {
			return errChangedSince
		}
		return plan.sync(dir)
	})
}

func (v Volume) planMove(plan *Plan, req copywork.Request) error {
	source, err := v.findSubject(req)
	if err != nil {
		return err
	}
	into := copywork.Placement{Name: req.Path.Base(), Directory: req.Placement.Directory}
	target, there, err := v.place(req.To, into, source.Mode.IsDir())
	switch {
	case err != nil:
		return err
	case there.exists && there.ID == source.ID:
		return copywork.Errorf(copywork.InvalidRequest, "%s is the same file", target).WithRemedy("Choose another name.")
	case req.Path.Contains(target):
		return copywork.Errorf(copywork.InvalidRequest, "%s is inside it", target).WithRemedy("Choose a path outside it.")
	case there.Mode.IsDir():
		return copywork.Errorf(copywork.Conflict, "the directory %s exists", target).WithRemedy("Remove it first, or choose another name.")
	}
	plan.Action, plan.Source, plan.Target, plan.ID = actMove, req.Path, target, source.ID
	return nil
}
