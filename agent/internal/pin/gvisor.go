package pin

import (
	"context"
	"slices"
	"strings"

	"example.com/sluice/agent/internal/gvisor"
	"example.com/sluice/agent/internal/proc"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
)

// A container under gVisor is served only in the mounts that can be shown to be shared with the host. A copy into any
// other place would seem to succeed, and reach nobody.

// switchToGofer makes the container's gofer its process, if it runs under gVisor. The gofer's root has the container's
// mounts at their real paths, so they are found and checked as in any running container.
func (c *Container) switchToGofer() (err error) {
	c.GVisor, err = gvisor.Find(c.Process, c.req.Info.ID)
	if c.GVisor != nil {
		c.Process.Close()
		c.Process = c.GVisor.Gofer
	}
	return err
}

// openGoferMount is the [mountOpener] of a container that runs under gVisor.
func (c *Container) openGoferMount(ctx context.Context, m declaredMount) (*guestfs.Dir, error) {
	if why, remedy := gvisor.WhyPrivate(m.Mount, c.GVisor.Flags, c.req.Info.Annotations, true); why != "" {
		return nil, errPrivate(m, why, remedy)
	}
	table, err := c.Process.Mounts()
	if err != nil {
		return nil, err
	}
	// Under an overlay, gVisor keeps the guest's writes to itself, and gives its gofer the mount only to read.
	isOverlaid := m.RW && slices.ContainsFunc(table, func(held *proc.Mount) bool {
		return held.Mountpoint == m.path.String() && slices.Contains(strings.Split(held.Options, ","), "ro")
	})
	if isOverlaid {
		const why = "is under an overlay of gVisor's, which hides the guest's writes from the host"
		return nil, errPrivate(m, why, plainMountRemedy)
	}
	dir, err := c.openRunningMount(ctx, m)
	if dir == nil && err == nil {
		return nil, errPrivate(m, "is a mount that gVisor does not take from the host", plainMountRemedy)
	}
	return dir, err
}

// errPrivate does not have the code mount_boundary, which `sluice collect` would report as a skip and then succeed.
func errPrivate(m declaredMount, why, remedy string) error {
	return copywork.Errorf(copywork.Unsupported, "%s %s", m.path, why).WithRemedy(remedy)
}

// hideRoot takes the root filesystem out of the work's reach, once the mounts have been found through it.
func (c *Container) hideRoot() error {
	c.image = c.Root
	c.Root = nil
	if err := c.addAliases(); err != nil {
		return err
	}
	if outside := c.firstPathOutsideMounts(); outside >= 0 {
		return c.errRootPrivate(c.req.Paths[outside])
	}
	return nil
}

func (c *Container) errRootPrivate(path copywork.Path) error {
	const format = "%s runs under gVisor, which keeps its root filesystem from the host, and %s is in none of its mounts"
	return copywork.Errorf(copywork.Unsupported, format, c.req.Name, path).
		WithRemedy("Use a volume or bind mount that is listed in the source's mounts. A command can copy files into such a mount.")
}

func (c *Container) isStoppedGVisor() bool {
	return c.req.Info.RuntimeFlags != nil || gvisor.IsRuntime(c.req.Info.Runtime)
}

// checkSharedWhileStopped refuses a mount of a stopped container, if gVisor may keep it from the host while it runs.
func (c *Container) checkSharedWhileStopped(m declaredMount) error {
	info := c.req.Info
	if !c.isStoppedGVisor() {
		return nil
	}
	if why, remedy := gvisor.WhyPrivate(m.Mount, info.RuntimeFlags, info.Annotations, false); why != "" {
		return errPrivate(m, why, remedy)
	}
	if info.RuntimeFlags == nil {
		return c.errNotRunning(m.path, "is a mount that gVisor may keep from the host, depending on flags that the engine does not report").
			WithRemedy("Use it while the container runs. With Docker, you can instead register runsc itself as the runtime, " +
				"with its flags in runtimeArgs.")
	}
	return nil
}
