package source

import (
	"context"
	"errors"
	"path"
	"slices"

	"example.com/sluice/agent/internal/pin"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
)

// Sandbox is one incarnation of a sandbox, whose directories are held open until Close.
type Sandbox struct {
	Listed
	// Owner is the sandbox's user, unless NoOwner says why that is not known.
	Owner   copywork.Owner
	NoOwner error
	// OwnerWarning, unless empty, says which part of Owner is assumed, and why.
	OwnerWarning string
	// Root is nil if only mounts can be reached, as under gVisor and in most containers that are not running.
	Root *guestfs.Dir
	// Mounts has the mounts that may be entered, and the closed ones that would otherwise look like plain directories.
	Mounts []Mount

	// Later calls for the sandbox share the limit under which it was opened.
	limiter *callLimiter
	callKey callKey
	// container is nil for a folder.
	container *pinnedContainer
	// verify fails if the pinned directories have stopped being the sandbox.
	verify func(context.Context) error
}

// Mount is a mount at its path in a sandbox.
type Mount = pin.Mount

// KernelMounts are in every container, and are never entered.
var KernelMounts = pin.KernelMounts

// InKernelMount reports whether path is one of KernelMounts, or inside one.
func InKernelMount(path copywork.Path) bool {
	return !path.IsRoot() && slices.Contains(KernelMounts, "/"+path.Names()[0].String())
}

// Verify fails if the sandbox was removed or replaced since it was opened, or if the paths that it was opened for
// now lead elsewhere.
func (s *Sandbox) Verify(ctx context.Context) error {
	verify := func(ctx context.Context) (struct{}, error) { return struct{}{}, s.verify(ctx) }
	_, err := callWithTimeout(ctx, s.limiter, s.callKey, verify, nil)
	if errors.Is(err, errAbsent) {
		return errGone(s.Name)
	}
	return err
}

// IsContainer reports whether the sandbox is a container, and not a folder.
func (s *Sandbox) IsContainer() bool { return s.container != nil }

// OwnerAt returns who owns the new files at a path.
func (s *Sandbox) OwnerAt(path copywork.Path) copywork.Owner {
	owner := s.Owner
	if mount := s.MountOf(path); mount != nil && mount.Group != nil {
		owner.GID = *mount.Group
	}
	return owner
}

// Workdir returns the working directory that a container is configured with, or else the root.
func (s *Sandbox) Workdir() copywork.Path {
	if s.container == nil {
		return copywork.Path{}
	}
	workdir, _ := copywork.ParsePath(path.Clean("/" + s.container.Info.Workdir)) // the zero Path is the root
	return workdir
}

// Close releases all that was pinned.
func (s *Sandbox) Close() {
	if s.container != nil {
		s.container.pinned.Close()
		return
	}
	_ = s.Root.Close()
}

// MountOf returns the innermost of Mounts that contains path, or nil.
func (s *Sandbox) MountOf(path copywork.Path) *Mount { return pin.MountOf(s.Mounts, path) }
