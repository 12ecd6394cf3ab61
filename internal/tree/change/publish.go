package change

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/etag"
)

// Plan is a change that is decided and checked. It holds all that Publish and
// Finish need, so an agent can journal it and carry it out after a crash.
type Plan struct {
	Work   string        `json:"work"`
	Action action        `json:"action"`
	Target copywork.Path `json:"target"`
	// Anchor is the directory that holds the work's staging name.
	Anchor copywork.Path `json:"anchor"`
	// Source is what a move moves.
	Source copywork.Path `json:"source,omitzero"`
	// ID is the inode that gets a new name.
	ID tree.FileID `json:"id"`
	// Deletions is the staged list of what a sync deletes, if there is one.
	Deletions *tree.FileID `json:"doomed,omitempty"`
	// Top is set on Target last of all.
	Top *tree.Attr `json:"top,omitempty"`
	// Owner is given any parent directories that have to be made. With Private, the last of them gets mode 0700.
	Owner   *copywork.Owner `json:"owner,omitempty"`
	Private bool            `json:"private,omitempty"`
	NoSync  bool            `json:"no_sync,omitempty"`
	// Condition held for Target when the plan was made. Publish judges it once more, just before the first change.
	Condition copywork.Condition `json:"condition,omitzero"`

	// The fields below are not journaled. They serve a client, which never resumes, and an agent whose sandbox has
	// a full disk. If that agent is killed, it finds nothing staged, and the outcome is unknown.

	// deletionsInMemory is the list of what a sync deletes, if it is not staged.
	deletionsInMemory []byte
	// onlyDeletes says that nothing at all is staged.
	onlyDeletes bool
}

type action string

const (
	actPut     action = "put"     // rename the staged file or tree to Target
	actReplace action = "replace" // exchange the two, then remove the old tree
	actMerge   action = "merge"   // rename the staged entries into Target
	actSync    action = "sync"    // merge, replacing entries of any type, then delete the listed entries
	actRemove  action = "remove"  // rename Target to the staging name, then remove it
	actMove    action = "move"    // rename Source to Target
	actMkdir   action = "mkdir"
)

// location is a name in a directory. Unlike a Path it can be a staging name.
type location struct {
	dir  copywork.Path
	name string
}

func locationOf(path copywork.Path) location { return location{path.Dir(), path.Base().String()} }
func (p Plan) staging() location             { return location{p.Anchor, stagingName(p.Work)} }

func (p Plan) renameEnds() (from, to location) {
	switch p.Action {
	case actRemove:
		return locationOf(p.Target), p.staging()
	case actMove:
		return locationOf(p.Source), locationOf(p.Target)
	default:
		return p.staging(), locationOf(p.Target)
	}
}

func (p Plan) merges() bool { return p.Action == actMerge || p.Action == actSync }

// IsOneRename reports whether the plan does nothing but rename what is staged. Once that is done, a resumed Publish
// changes nothing, and finds from the target's inode that it succeeded.
func (p Plan) IsOneRename() bool { return p.Action == actPut && p.Top == nil }

// sync makes a change to dir durable. Its error is never transient: the kernel drops what it could not write, so a
// second fsync would succeed without having written it.
func (p Plan) sync(dir tree.Dir) error {
	if p.NoSync {
		return nil
	}
	err := dir.Sync()
	if !transient.Is(err) {
		return err
	}
	failure := copywork.AsError(err)
	if failure.Code.Retryable() {
		failure.Code = copywork.Internal
	}
	return copywork.Errorf(failure.Code, "fsync failed: %v", failure).WithRemedy(failure.Remedy)
}

// Publish carries out plan and makes it durable. If a merge or a removal stops halfway, the error is
// [copywork.Partial], and receipt's counts are cut to what was done.
//
// resumed says that an earlier call may have done some or all of it. That call was cut short by a crash, or it
// returned a transient error. Each call needs the receipt as it was before the first.
func Publish(v tree.Volume, plan Plan, receipt *copywork.Receipt, resumed bool) error {
	return v.Wrap(plan.verb(), plan.Target, publish(v, plan, receipt, resumed))
}

func publish(v tree.Volume, plan Plan, receipt *copywork.Receipt, resumed bool) error {
	if plan.Action == actMkdir {
		return withParents(v, plan, plan.Target, func(tree.Dir) error { return nil })
	}
	if plan.onlyDeletes {
		if err := unlockTarget(v, plan); err != nil {
			return err
		}
		return prune(v, plan, receipt)
	}
	from, to := plan.renameEnds()
	pending, err := hasInode(v, from, plan.ID)
	// No other work can have changed the target since the plan was made, but the guest can, for as long as the agent
	// was down. A plan that may have begun is not judged, because it would meet its own result.
	if err == nil && (!resumed || pending && !plan.merges()) {
		err = etag.Recheck(v, plan.Target, plan.Condition)
	}
	switch {
	case err != nil:
		return err
	case pending && plan.merges():
		if err := merge(v, plan, receipt); err != nil {
			return err
		}
		return prune(v, plan, receipt)
	case pending && plan.Action == actRemove:
		return remove(v, plan, receipt)
	case pending:
		return rename(v, plan, from, to)
	case !resumed:
		return tree.ErrDisturbed
	case plan.merges():
		return errChangedSince
	}
	renamed, err := hasInode(v, to, plan.ID)
	switch {
	case err != nil:
		return err
	case renamed:
		return errors.Join(v.WithDir(to.dir, plan.sync), v.WithDir(from.dir, plan.sync))
	case plan.Action == actRemove:
		return confirmRemoved(v, plan)
	}
	return errChangedSince
}

var errChangedSince = copywork.Errorf(copywork.OutcomeUnknown,
	"publishing was interrupted, and the sandbox does not show how far it had come").
	WithRemedy("The work will not run again. Look at the path to see whether it took effect.")

func (p Plan) verb() string {
	switch p.Action {
	case actRemove:
		return "remove"
	case actMove:
		return "move to"
	case actMkdir:
		return "make"
	default:
		return "write"
	}
}

// hasInode reports whether the inode id has the name s. It fails only if it cannot tell.
func hasInode(v tree.Volume, s location, id tree.FileID) (bool, error) {
	var info tree.Info
	err := v.WithDir(s.dir, func(dir tree.Dir) (err error) {
		info, err = dir.Lstat(s.name)
		return err
	})
	if transient.Is(err) {
		return false, err
	}
	return err == nil && info.ID == id, nil
}

func rename(v tree.Volume, plan Plan, from, to location) error {
	return v.WithDir(from.dir, func(source tree.Dir) error {
		return withParents(v, plan, to.dir, func(dest tree.Dir) error {
			if err := plan.renameEntry(source, from.name, dest, to.name); err != nil {
				return explainRename(v, plan, err)
			}
			crash.At("tree.renamed")
			err := plan.sync(dest)
			if err == nil && from.dir != to.dir {
				err = plan.sync(source)
			}
			if err != nil {
				return copywork.Errorf(copywork.OutcomeUnknown, "the change was made, but may not survive a power cut: %v", err).
					WithRemedy("Check the disk, then look at the path.")
			}
			return nil
		})
	})
}

// createsOnly reports whether the plan's rename must fail if the target's name is taken.
func (p Plan) createsOnly() bool { return slices.Contains(p.Condition.IfNoneMatch, copywork.AnyETag) }

func (p Plan) renameEntry(source tree.Dir, oldName string, dest tree.Dir, newName string) error {
	switch {
	case p.createsOnly():
		return renameIfAbsent(source, oldName, dest, newName)
	case p.Action == actReplace:
		return source.Rename(oldName, dest, newName, tree.Exchange)
	}
	return source.Rename(oldName, dest, newName, tree.Overwrite)
}

func explainRename(v tree.Volume, plan Plan, err error) error {
	if plan.createsOnly() && errors.Is(err, fs.ErrExist) {
		return etag.ExistsError(v.Show(plan.Target))
	}
	if plan.Action == actRemove && (errors.Is(err, tree.ErrImmovable) || isFull(err)) {
		return errRemoveInPlace
	}
	if plan.Action == actReplace && (errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EXDEV)) {
		return copywork.Errorf(copywork.Unsupported, "the filesystem cannot swap %s in one step", v.Show(plan.Target)).
			WithRemedy("Merge without --replace, or remove the directory first.")
	}
	if plan.Action == actMove { // either end may be the obstacle
		return v.Explain(v.Show(plan.Source)+" or "+v.Show(plan.Target), err)
	}
	return v.Explain(v.Show(plan.Target), err)
}

func renameIfAbsent(source tree.Dir, oldName string, dest tree.Dir, newName string) error {
	err := source.Rename(oldName, dest, newName, tree.NoReplace)
	if !errors.Is(err, syscall.EINVAL) {
		return err
	}
	// NFS and some FUSE filesystems have only the plain rename.
	if _, err := dest.Lstat(newName); !errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(err, fs.ErrExist)
	}
	return source.Rename(oldName, dest, newName, tree.Overwrite)
}

func stagingName(id string) string { return copywork.StagingPrefix + id }

// partial returns the error of a change that stopped halfway because of cause. It is transient if cause is.
func partial(cause error, format string, args ...any) *copywork.Error {
	e := copywork.AsError(cause).Within(fmt.Sprintf(format, args...))
	e.Code = copywork.Partial
	return e
}
