package change

import (
	"cmp"
	"context"
	"errors"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/etag"
)

// PlanRemove checks a removal and plans it. The caller holds the fence on the request's path.
func PlanRemove(ctx context.Context, v tree.Volume, job tree.Job, req copywork.Request) (Plan, error) {
	plan := newEditPlan(v, job, req)
	if err := planRemove(ctx, v, &plan, job.Receipt, req); err != nil {
		return plan, v.Wrap("remove", req.Path, err)
	}
	job.Receipt.Path = plan.Target.String()
	return plan, nil
}

// PlanMove checks a move and plans it. The caller holds the fence on both of the request's paths.
func PlanMove(_ context.Context, v tree.Volume, job tree.Job, req copywork.Request) (Plan, error) {
	plan := newEditPlan(v, job, req)
	if err := planMove(v, &plan, req); err != nil {
		return plan, v.Wrap("move", req.Path, err)
	}
	job.Receipt.Path = plan.Target.String()
	return plan, nil
}

// PlanMkdir checks that a directory can be made, with its parents, and plans that. The caller holds the fence on the
// request's path.
func PlanMkdir(_ context.Context, v tree.Volume, job tree.Job, req copywork.Request) (Plan, error) {
	plan := newEditPlan(v, job, req)
	plan.Action = actMkdir
	if _, _, err := place(v, req.Path, copywork.Placement{}, true); err != nil {
		return plan, v.Wrap("make", req.Path, err)
	}
	job.Receipt.Path = plan.Target.String()
	return plan, nil
}

// newEditPlan fills in the fields that the plans of a removal, a move and a mkdir share.
func newEditPlan(v tree.Volume, job tree.Job, req copywork.Request) Plan {
	return Plan{
		Work:   job.ID,
		Target: req.Path,
		Owner:  cmp.Or(req.Placement.Owner, v.Owner),
		NoSync: req.Placement.NoFsync,
	}
}

// findSubject finds what a removal or move acts on. That may be a symlink,
// which is then removed or moved itself.
func findSubject(v tree.Volume, req copywork.Request) (tree.Entry, error) {
	if req.Path.IsRoot() {
		return tree.Entry{}, copywork.Errorf(copywork.InvalidPath, "it is the sandbox's root").
			WithRemedy("Name something inside it.")
	}
	there, err := v.Find(req.Path)
	if err == nil && req.Selection.Directory && !there.Mode.IsDir() {
		err = v.NotDirectoryError(v.Show(req.Path), there)
	}
	return there, err
}

func planRemove(ctx context.Context, v tree.Volume, plan *Plan, receipt *copywork.Receipt, req copywork.Request) error {
	condition, err := etag.Check(ctx, v, req.Path, req.Condition)
	if err != nil {
		return err
	}
	plan.Condition = condition
	there, err := findSubject(v, req)
	if err != nil {
		return err
	}
	if there.Mode.IsDir() && !req.Recursive {
		return tree.IsDirectoryError(v.Show(req.Path), "Remove it with -r (over HTTP, recursive=true).")
	}
	removable, err := countRemovable(ctx, v, req.Path)
	receipt.Files = removable.files
	receipt.Bytes = removable.bytes
	plan.Action = actRemove
	plan.Anchor = req.Path.Dir()
	plan.ID = there.ID
	return err
}

// errRemoveInPlace says that what is to be removed cannot be given the staging name first. An overlay cannot rename
// a directory of its lower layer, and a full disk may have no room for the new name.
var errRemoveInPlace = copywork.Errorf(copywork.Unsupported, "it cannot be removed in one step")

// remove takes the target's name away in one step, and leaves the rest to Finish. Where the filesystem cannot do
// that, it removes one entry after another.
func remove(v tree.Volume, plan Plan, receipt *copywork.Receipt) error {
	from, to := plan.renameEnds()
	if err := rename(v, plan, from, to); !errors.Is(err, errRemoveInPlace) {
		return err
	}
	return v.WithDir(from.dir, func(dir tree.Dir) error {
		removed, err := removeAll(dir, from.name)
		if err == nil {
			err = plan.sync(dir)
		}
		if err == nil {
			return nil
		}
		total := receipt.Files
		receipt.Files = removed.files
		receipt.Bytes = removed.bytes
		return partial(v.Explain("something in it", err), "the removal stopped after %d of %d files", removed.files, total).
			WithRemedy("Fix the cause, and remove it again.")
	})
}

// confirmRemoved ends a resumed removal that left nothing under the staging name, as one in place does.
func confirmRemoved(v tree.Volume, plan Plan) error {
	return v.WithDir(plan.Anchor, func(dir tree.Dir) error {
		there, err := tree.LookupIn(dir, plan.Target.Base().String())
		if err != nil {
			return err
		}
		if there.Exists {
			return errChangedSince
		}
		return plan.sync(dir)
	})
}

func planMove(v tree.Volume, plan *Plan, req copywork.Request) error {
	source, err := findSubject(v, req)
	if err != nil {
		return err
	}
	into := copywork.Placement{Name: req.Path.Base(), Directory: req.Placement.Directory}
	target, there, err := place(v, req.To, into, source.Mode.IsDir())
	switch {
	case err != nil:
		return err
	case there.Exists && there.ID == source.ID:
		return copywork.Errorf(copywork.InvalidRequest, "%s is the same file", target).WithRemedy("Choose another name.")
	case req.Path.Contains(target):
		return copywork.Errorf(copywork.InvalidRequest, "%s is inside it", target).WithRemedy("Choose a path outside it.")
	case there.Mode.IsDir():
		return copywork.Errorf(copywork.Conflict, "the directory %s exists", target).
			WithRemedy("Remove it first, or choose another name.")
	}
	plan.Action = actMove
	plan.Source = req.Path
	plan.Target = target
	plan.ID = source.ID
	return nil
}
