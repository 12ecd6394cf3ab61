package source

import (
	"context"
	"errors"

	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
)

// Sandbox is one incarnation of a sandbox, pinned until Close.
type Sandbox struct {
	Listed
	// Owner is the sandbox's user, unless NoOwner says why that is not known.
	Owner   copywork.Owner
	NoOwner error
	// OwnerWarning, unless empty, says which part of Owner is assumed, and why.
	OwnerWarning string
	// Root is nil if only mounts can be reached, as in a container that is not running.
	Root *guestfs.Dir
	// Mounts has those that may be entered, and those that would otherwise be taken
	// for plain directories.
	Mounts []Mount

	calls  *calls
	source source
	// container is nil for a folder.
	container *container
	// verify fails if what was pinned has stopped being the sandbox.
	verify func(context.Context) error
	// release, if set, undoes what opening did besides pinning.
	release func()
}

// Mount is a directory that has a place in a sandbox's tree.
type Mount struct {
	Path copywork.Path
	// Dir is nil if Refusal says why the mount is not entered.
	Dir     *guestfs.Dir
	Refusal *copywork.Error
}

// Verify fails if the sandbox was removed or replaced since it was opened, or if
// the paths that it was opened for now lead elsewhere.
func (s *Sandbox) Verify(ctx context.Context) error {
	_, err := bounded(ctx, s.calls, s.source, s.Name, func(ctx context.Context) (struct{}, error) { return struct{}{}, s.verify(ctx) }, nil)
	if errors.Is(err, errAbsent) {
		return errGone(s.Name)
	}
	return err
}

// Close releases all that was pinned.
func (s *Sandbox) Close() {
	if s.Root != nil {
		_ = s.Root.Close()
	}
	for _, m := range s.Mounts {
		if m.Dir != nil {
			_ = m.Dir.Close()
		}
	}
	if s.release != nil {
		s.release()
	}
}

// MountOf returns the innermost of Mounts that holds path, or nil.
func (s *Sandbox) MountOf(path copywork.Path) (found *Mount) {
	for i, m := range s.Mounts {
		if m.Path.Contains(path) && (found == nil || found.Path.Contains(m.Path)) {
			found = &s.Mounts[i]
		}
	}
	return found
}
