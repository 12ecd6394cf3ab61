package runner

import (
	"slices"

	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
)

// mountAccess is how a work uses the mounts of its sandbox.
type mountAccess struct {
	// reach has the deepest paths at which the work may start to act.
	reach []copywork.Path
	// oneFilesystem says that the work enters only the mounts on the way to reach. A change is prepared on one
	// filesystem and renamed into place, so it cannot include the mounts below its path.
	oneFilesystem bool
	addsEntries   bool
}

// rootFor joins a sandbox's root and its mounts into one tree.
func rootFor(sandbox *source.Sandbox, access mountAccess) tree.Dir {
	mounts := slices.Clone(sandbox.Mounts)
	for i, m := range mounts {
		switch {
		case slices.ContainsFunc(access.reach, m.Path.Contains):
		case m.Dir == nil: // A walk that reaches this mount skips it, whatever the reason for its refusal.
			mounts[i].Refusal = &copywork.Error{
				Code:    copywork.MountBoundary,
				Message: m.Refusal.Message,
				Remedy:  m.Refusal.Remedy,
			}
		case access.oneFilesystem:
			mounts[i] = source.Mount{
				Path: m.Path,
				Refusal: copywork.Errorf(copywork.MountBoundary, "%s is another mount", m.Path).
					WithRemedy("A change cannot span filesystems. Make a separate change for what is inside the mount."),
			}
		}
	}
	layout := layout{mounts: mounts, adds: access.addsEntries}
	if target := sandbox.MountOf(access.reach[0]); target != nil {
		layout.target = target.Path
	}
	if sandbox.Root == nil {
		return layout.join(passage{}, copywork.Path{})
	}
	return layout.join(guestDir{sandbox.Root}, copywork.Path{})
}

// allMounts returns the sandbox as a read of its root sees it.
func allMounts(sandbox *source.Sandbox) tree.Dir {
	return rootFor(sandbox, mountAccess{reach: []copywork.Path{{}}})
}

// checkMounts refuses a work that would move a mount point, or move a file from one mount to another. The kernel would
// not refuse the first, because it protects only the mount points of the agent's own namespace.
func (r *run) checkMounts() error {
	req, sandbox := r.Work.Request, r.sandbox
	paths := r.reach()
	first := sandbox.MountOf(paths[0])
	moves := r.handler.removesPath.holds(req)
	if moves && first != nil && first.Path == paths[0] {
		return copywork.Errorf(copywork.MountBoundary, "%s:%s is a mount point, which cannot be removed, moved or swapped",
			sandbox.Name, first.Path).
			WithRemedy("Name something inside it, or merge without --replace.")
	}
	if sandbox.MountOf(paths[len(paths)-1]) != first {
		return copywork.Errorf(copywork.MountBoundary, "%s and %s are on different mounts of %s", req.Path, req.To,
			sandbox.Name).
			WithRemedy("A move stays on one filesystem. Copy it out and in again.")
	}
	if !moves || first != nil && first.Dir == nil {
		return nil // a closed mount gives its own reason
	}
	// A directory that took the place of one with a mount in it would have files under that mount.
	for _, path := range paths {
		for _, m := range sandbox.Mounts {
			if !path.IsRoot() && path != m.Path && path.Contains(m.Path) {
				const why = "%s:%s holds the mount point %s, so it cannot be removed, moved or swapped"
				return copywork.Errorf(copywork.MountBoundary, why, sandbox.Name, path, m.Path).
					WithRemedy("Name something else inside it, or merge without --replace.")
			}
		}
	}
	return nil
}
