package change

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// withMergeDirs runs use on a merge's staged tree and on its target.
func withMergeDirs(v tree.Volume, plan Plan, use func(staged, target tree.Dir) error) error {
	return v.WithDir(plan.Anchor, func(anchor tree.Dir) error {
		staged, err := anchor.OpenDir(stagingName(plan.Work))
		if err != nil {
			return err
		}
		defer staged.Close()
		return v.WithDir(plan.Target, func(target tree.Dir) error { return use(staged, target) })
	})
}

// checkMerge finds every clash between the staged tree and its target before
// anything moves. It visits only the directories that both have.
func checkMerge(ctx context.Context, v tree.Volume, plan Plan) error {
	return withMergeDirs(v, plan, func(staged, target tree.Dir) error {
		m := &merger{v: v, plan: plan}
		if err := m.noteReceiver(staged); err != nil {
			return err
		}
		return m.check(ctx, staged, target, v.Show(plan.Target), 0)
	})
}

func (m *merger) check(ctx context.Context, staged, target tree.Dir, at string, depth int) error {
	if depth > m.v.Limits.Depth {
		return tree.ErrDisturbed // nothing so deep was staged
	}
	for name, err := range staged.Names() {
		if err = errors.Join(err, context.Cause(ctx)); err != nil {
			return err
		}
		below := tree.Join(at, name)
		mine, there, err := m.lookupPair(staged, target, name, below)
		if err == nil && mine.Mode.IsDir() && there.Mode.IsDir() {
			err = withBoth(
				staged,
				target,
				name,
				func(staged, target tree.Dir) error { return m.check(ctx, staged, target, below, depth+1) },
			)
		}
		// A directory that may not be read is no obstacle, because the merge unlocks it.
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return m.v.Explain(below, err)
		}
	}
	return nil
}

// lookupPair describes the staged entry name, and the entry of the same name in target. It fails if the staged entry
// may not replace the other.
func (m *merger) lookupPair(staged, target tree.Dir, name, at string) (mine tree.Info, there tree.Entry, err error) {
	if there, err = tree.LookupIn(target, name); err != nil {
		return mine, there, err
	}
	if mine, err = staged.Lstat(name); err != nil {
		return mine, there, err
	}
	// Only a directory that the receiver made to stand in for another user's may be merged into it. Any other was
	// put into the staged tree by the guest, or the existing one has appeared since.
	if mine.Mode.IsDir() && there.Mode.IsDir() && mine.UID != there.UID && mine.UID != m.receiverUID && !m.v.Local {
		return mine, there, tree.ErrDisturbed
	}
	if m.plan.Action == actSync {
		return mine, there, nil
	}
	return mine, there, m.v.CheckFits(at, there, mine.Mode.IsDir())
}

// noteReceiver notes who owns the staging directory.
func (m *merger) noteReceiver(staged tree.Dir) error {
	info, err := staged.Stat()
	m.receiverUID = info.UID
	return err
}

func withBoth(a, b tree.Dir, name string, use func(a, b tree.Dir) error) error {
	inA, err := a.OpenDir(name)
	if err != nil {
		return err
	}
	defer inA.Close()
	inB, err := b.OpenDir(name)
	if err != nil {
		return err
	}
	defer inB.Close()
	return use(inA, inB)
}

// merge moves the staged entries into the target. Whatever is still staged has yet to be moved, so after a crash merge
// simply runs again.
func merge(v tree.Volume, plan Plan, receipt *copywork.Receipt) error {
	if err := unlockTarget(v, plan); err != nil {
		return err
	}
	m := &merger{v: v, plan: plan, receipt: receipt}
	if receipt.Files >= parallelMergeFiles {
		m.workers = make(workerPool, mergeWorkers)
	}
	err := withMergeDirs(v, plan, func(staged, target tree.Dir) error {
		if err := m.noteReceiver(staged); err != nil {
			return err
		}
		if err := emptyObstacles(v, plan, staged, target); err != nil {
			return err
		}
		if err := m.moveAll(staged, target, v.Show(plan.Target), 0); err != nil {
			return err
		}
		crash.At("tree.renamed")
		return plan.sync(target)
	})
	if err == nil {
		return nil
	}
	var left fileCount
	_ = v.WithDir(
		plan.Anchor,
		func(dir tree.Dir) error { return left.add(context.Background(), dir, stagingName(plan.Work), "", 0) },
	)
	total := receipt.Files
	receipt.Files -= left.files
	receipt.Bytes -= left.bytes
	return partial(err, "the merge stopped after %d of %d files", receipt.Files, total).
		WithRemedy("Each file is whole, old or new. Fix the cause, and copy again.")
}

// unlockTarget makes a read-only target writable until Finish gives it its mode. It returns only transient errors:
// if another one matters, the next step meets it too.
func unlockTarget(v tree.Volume, plan Plan) error {
	if plan.Top == nil || plan.Target.IsRoot() {
		return nil
	}
	err := v.WithDir(
		plan.Target.Dir(),
		func(dir tree.Dir) error { return unlockIfLocked(dir, plan.Target.Base().String()) },
	)
	if transient.Is(err) {
		return err
	}
	return nil
}

type merger struct {
	v    tree.Volume
	plan Plan
	// receiverUID is the user who made the staged tree.
	receiverUID uint32
	workers     workerPool
	mu          sync.Mutex // guards receipt
	receipt     *copywork.Receipt
}

// A large merge moves several entries at once, as each directory waits for its own fsync.
const parallelMergeFiles, mergeWorkers = 32, 8

func (m *merger) moveAll(staged, target tree.Dir, at string, depth int) error {
	if depth > m.v.Limits.Depth {
		return tree.ErrDisturbed
	}
	return drain(staged, m.workers, func(name string) error {
		below := tree.Join(at, name)
		if err := m.moveEntry(staged, target, name, below, depth); err != nil {
			return m.v.Explain(below, err)
		}
		crash.At("tree.merging")
		return nil
	})
}

func (m *merger) moveEntry(staged, target tree.Dir, name, at string, depth int) error {
	mine, there, err := m.lookupPair(staged, target, name, at)
	if err == nil && there.Exists && there.Mode.IsDir() != mine.Mode.IsDir() {
		err = displace(target, name, there)
	}
	if err != nil {
		return err
	}
	if !mine.Mode.IsDir() || !there.Mode.IsDir() {
		err := staged.Rename(name, target, name, tree.Overwrite)
		if !errors.Is(err, fs.ErrPermission) || !mine.Mode.IsDir() || !isLocked(mine.Mode) {
			return err
		}
		// Without privilege, a read-only directory cannot change parents.
		if err := target.Mkdir(name, ownerAll); err != nil {
			return err
		}
	}
	err = m.mergeDir(staged, target, name, mine, at, depth)
	if transient.Is(err) {
		// The next try takes the directory's mode and time from the staged one, which this try has changed.
		_ = restoreDir(staged, name, mine) // the error that led here matters more
	}
	return err
}

// mergeDir merges the staged directory name, which mine describes, into the directory of the same name in target.
func (m *merger) mergeDir(staged, target tree.Dir, name string, mine tree.Info, at string, depth int) error {
	if err := errors.Join(unlockIfLocked(staged, name), unlockIfLocked(target, name)); err != nil {
		return err
	}
	err := withBoth(staged, target, name, func(staged, target tree.Dir) error {
		if err := m.moveAll(staged, target, at, depth+1); err != nil {
			return err
		}
		if err := m.copyDirAttr(target, mine, at); err != nil {
			return err
		}
		return m.plan.sync(target)
	})
	if err != nil {
		return err
	}
	return staged.RemoveDir(name)
}

// restoreDir gives the directory name the mode and time of info.
func restoreDir(parent tree.Dir, name string, info tree.Info) error {
	dir, err := parent.OpenDir(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.SetAttr(tree.Attr{Mode: info.Mode.Perm(), ModTime: info.ModTime})
}

// displace removes what no rename can replace. A directory must be empty by now.
func displace(dir tree.Dir, name string, there tree.Entry) error {
	remove := dir.Remove
	if there.Mode.IsDir() {
		remove = dir.RemoveDir
	}
	defer crash.At("tree.displaced")
	return remove(name)
}

// implicitDirTime marks a staged directory that the tar did not list, and that only leads to other entries. A resumed
// merge has nothing but the staged tree, so the mark must be stored there. Any filesystem can hold this time, and no
// real directory is likely to have it.
var implicitDirTime = time.Date(1981, time.February, 3, 4, 5, 6, 0, time.UTC)

// copyDirAttr gives a directory that existed the staged one's mode and time.
func (m *merger) copyDirAttr(target tree.Dir, staged tree.Info, at string) error {
	if staged.ModTime.Equal(implicitDirTime) {
		if !isLocked(staged.Mode) {
			return nil
		}
		staged.ModTime = time.Time{}
	}
	err := target.SetAttr(tree.Attr{Mode: staged.Mode.Perm(), ModTime: staged.ModTime, KeepSharing: true})
	if errors.Is(err, fs.ErrPermission) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.receipt.AddSkips(1, copywork.Skip{
			Path: at, Reason: copywork.PermissionDenied,
			Detail: copywork.Printable(at) + " got its files, but belongs to another user and keeps its mode and time",
		})
		return nil
	}
	return err
}

func unlockIfLocked(parent tree.Dir, name string) error {
	info, err := parent.Lstat(name)
	if err != nil || !isLocked(info.Mode) {
		return err
	}
	return parent.Unlock(name)
}
