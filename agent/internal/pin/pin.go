// Package pin opens the root filesystem and the mounts of a container, and holds them open, so that work reaches the
// directories that were checked whatever the guest does later. It knows an engine only as a [container.Engine].
//
// Each mount is either entered or closed. A mount is entered if the agent's config lists it, the agent understands
// its type and options, and the guard allows its directory on the host. Work that meets a closed mount gets the
// reason why it is closed.
//
// Start with [Open]. running.go and stopped.go have the two ways into a container, layout.go has the rules that they
// share, and gvisor.go has what differs for a container with a kernel of its own.
package pin

import (
	"cmp"
	"context"
	"slices"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/guard"
	"example.com/sluice/agent/internal/gvisor"
	"example.com/sluice/agent/internal/owner"
	"example.com/sluice/agent/internal/proc"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/transient"
)

// Request says which container to pin, and what for.
type Request struct {
	// Name is the name by which the caller asked for the container. Error messages use it.
	Name   string
	Info   container.Info
	Engine container.Engine
	Guard  *guard.Guard
	// AllowedMounts has the destinations of the mounts that may be entered.
	AllowedMounts []copywork.Path
	// Paths are those of the work for which the container is pinned.
	Paths []copywork.Path
}

// Container is a container whose directories are held open until Close.
type Container struct {
	// Root is nil if only mounts can be reached, as in most containers that are not running.
	Root *guestfs.Dir
	// Mounts has the mounts that are entered, and the closed ones that would otherwise look like plain directories.
	Mounts []Mount
	// User is the container's user, unless NoOwner says why that is not known.
	User    owner.User
	NoOwner error
	// Process is the container's first process, or under gVisor its gofer. It is nil unless the container runs.
	Process *proc.Process
	// GVisor is nil unless the container runs, and runs under gVisor.
	GVisor *gvisor.Container

	req Request
	// ids has the container's user and group maps. Its ReadOnly field is not used.
	ids    guestfs.View
	layers layers
	// image is the root filesystem that gVisor has started the container from. The guest's changes are not in it.
	image *guestfs.Dir
	// placed has the mounts whose real paths were found, whether they are entered or closed.
	placed []declaredMount
	// unmountRoot is set if the engine has mounted the root filesystem for the agent.
	unmountRoot func()
}

// Mount is a mount at its path in the container.
type Mount struct {
	Path copywork.Path
	// Dir is nil if the mount is closed. Refusal then says why.
	Dir     *guestfs.Dir
	Refusal *copywork.Error
	// Group, unless nil, is the group of new files in the mount.
	Group *uint32
}

// MountOf returns the innermost of mounts that contains path, or nil.
func MountOf(mounts []Mount, path copywork.Path) *Mount {
	var innermost *Mount
	for i, m := range mounts {
		if m.Path.Contains(path) && (innermost == nil || innermost.Path.Contains(m.Path)) {
			innermost = &mounts[i]
		}
	}
	return innermost
}

func (c *Container) mountOf(path copywork.Path) *Mount { return MountOf(c.Mounts, path) }

// Open pins a container. It fails with [proc.ErrNoProcess] if the process that req.Info names has ended, or is not
// the container's. The caller may then ask the engine again.
func Open(ctx context.Context, req Request) (*Container, error) {
	c := &Container{req: req, layers: newLayers(req.Info.Layers)}
	if err := c.open(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Container) open(ctx context.Context) (err error) {
	if c.req.Info.Pid != 0 {
		err = c.pinRunning(ctx)
	} else {
		err = c.pinStopped(ctx)
	}
	if err != nil {
		return err
	}
	if c.NoOwner == nil {
		c.User, c.NoOwner = owner.Lookup(c.req.Name, c.req.Info.User, c.readEtc)
	}
	if c.GVisor != nil {
		if err := c.hideRoot(); err != nil {
			return err
		}
	}
	// Most work needs no owner, but a transient error must not pass for a lasting reason.
	return transient.Only(c.NoOwner)
}

// LookUpUser returns the ids of a USER[:GROUP], or an error if the container does not have it.
func (c *Container) LookUpUser(user string) (copywork.Owner, error) {
	found, err := owner.Lookup(c.req.Name, user, c.readEtc)
	return found.Owner, err
}

// Close releases all that was pinned.
func (c *Container) Close() {
	if root := cmp.Or(c.Root, c.image); root != nil {
		_ = root.Close()
	}
	for _, m := range c.Mounts {
		if m.Dir != nil {
			_ = m.Dir.Close()
		}
	}
	if c.Process != nil {
		c.Process.Close()
	}
	if c.unmountRoot != nil {
		c.unmountRoot()
	}
}

// prepareRoot gives the open root filesystem the container's view, and fails if the guard refuses it.
func (c *Container) prepareRoot() error {
	info, err := c.Root.Stat()
	if err != nil {
		return err
	}
	c.Root.SetView(c.view(c.req.Info.ReadOnlyRoot))
	return c.req.Guard.CheckInode(c.req.Name+":/", info)
}

func (c *Container) view(readOnly bool) guestfs.View {
	return guestfs.View{ReadOnly: readOnly, UIDs: c.ids.UIDs, GIDs: c.ids.GIDs}
}

// Stale reports whether one of the work's paths has ceased to be a part of the container. A root filesystem or a
// tmpfs that was reached through a process ends with that process. Volumes and bind mounts outlast a start or stop.
func (c *Container) Stale() bool {
	if c.Process == nil || c.Process.Alive() {
		return false
	}
	return slices.ContainsFunc(c.req.Paths, c.endsWithProcess)
}

func (c *Container) endsWithProcess(path copywork.Path) bool {
	mount := c.mountOf(path)
	if mount == nil {
		return true
	}
	return slices.ContainsFunc(c.placed, func(m declaredMount) bool {
		return m.path == mount.Path && m.Type == container.TypeTmpfs
	})
}
