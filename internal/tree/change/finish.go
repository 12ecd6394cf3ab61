package change

import (
	"context"
	"errors"
	"io/fs"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// Finish follows Publish, whatever that returned. It removes what is under the
// staging name, and if published is true sets the target's own attributes.
// After a transient error it may be repeated.
func Finish(v tree.Volume, plan Plan, published bool) error {
	if !published {
		// A failed Publish may have left a parent that it was preparing.
		if err := sweep(v, plan.Target, parentName(plan.Work)); err != nil {
			return err
		}
	}
	if plan.Action == actMove || plan.Action == actMkdir {
		return nil
	}
	// Another work may be staging inside the tree that is being removed. It stops as
	// soon as one of its directories has gone.
	const maxTries = 5
	err := removeTemp(v, plan)
	for tries := 1; err != nil && !transient.Is(err) && tries < maxTries; tries++ {
		err = removeTemp(v, plan)
	}
	if err != nil && !transient.Is(err) && published && (plan.Action == actRemove || plan.Action == actReplace) {
		if name, files, hidden := exposeLeftovers(v, plan); hidden == nil {
			return copywork.Errorf(copywork.Partial,
				"the old %s%s has lost its name, but could not all be removed (%v); the rest, with %d files, is in %s",
				v.Prefix, plan.Target, err, files, tree.Join(v.Show(plan.Anchor), name)).
				WithRemedy("Fix the cause, and remove what is left.")
		}
	}
	if err == nil && published && plan.Top != nil {
		top := *plan.Top
		top.KeepSharing = plan.merges()
		err = v.WithDir(plan.Target, func(dir tree.Dir) error { return errors.Join(dir.SetAttr(top), plan.sync(dir)) })
	}
	if err == nil || errors.Is(err, copywork.NotFound) {
		return nil
	}
	return partial(err, "the change to %s%s was made, but tidying up after it failed", v.Prefix, plan.Target).
		WithRemedy("Look for a name that starts with " + copywork.StagingPrefix + " beside or inside it.")
}

func removeTemp(v tree.Volume, plan Plan) error {
	return v.WithDir(plan.Anchor, func(dir tree.Dir) error {
		if plan.Deletions != nil {
			if _, err := removeAll(dir, deletionsName(plan.Work)); err != nil {
				return err
			}
		}
		name := stagingName(plan.Work)
		if _, err := dir.Lstat(name); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if _, err := removeAll(dir, name); err != nil {
			return v.Explain("something in it", err)
		}
		return plan.sync(dir)
	})
}

// exposeLeftovers gives what is left of an old tree a name that commands can see.
func exposeLeftovers(v tree.Volume, plan Plan) (name string, files int64, err error) {
	var left fileCount
	name = "unremoved-" + plan.Work
	err = v.WithDir(plan.Anchor, func(dir tree.Dir) error {
		_ = left.add(context.Background(), dir, stagingName(plan.Work), "", 0) // it counts what it can see
		if err := renameIfAbsent(dir, stagingName(plan.Work), dir, name); err != nil {
			return err
		}
		return plan.sync(dir)
	})
	return name, left.files, err
}

// Sweep removes whatever an interrupted run of work id left on the way to path. It returns only transient errors,
// after which it may be repeated. Stage reports a name that stays taken for any other reason.
func Sweep(v tree.Volume, id string, path copywork.Path) error {
	return sweep(v, path, stagingName(id), parentName(id), deletionsName(id))
}

// sweep removes the staging names from each directory on the way to path.
func sweep(v tree.Volume, path copywork.Path, hidden ...string) error {
	dir := v.Root
	defer func() { v.Release(dir) }()
	for names := path.Names(); ; names = names[1:] {
		for _, name := range hidden {
			if _, err := removeAll(dir, name); transient.Is(err) {
				return v.Wrap("tidy up", path, v.Explain("what an earlier attempt left", err))
			}
		}
		if len(names) == 0 {
			return nil
		}
		next, err := dir.OpenDir(names[0].String())
		if transient.Is(err) {
			return v.Wrap("tidy up", path, v.Explain(names[0].String(), err))
		}
		if err != nil {
			return nil // the path ends here, so nothing was left further on
		}
		v.Release(dir)
		dir = next
	}
}
