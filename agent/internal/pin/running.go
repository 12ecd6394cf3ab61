package pin

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/guard"
	"example.com/sluice/agent/internal/owner"
	"example.com/sluice/agent/internal/proc"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
)

// pinRunning reaches a container through /proc/PID/root of its first process, and so sees what the container sees.
func (c *Container) pinRunning(ctx context.Context) (err error) {
	c.Process, err = proc.Open(c.req.Info.Pid)
	if err != nil {
		return err
	}
	err = c.switchToGofer()
	if err == nil {
		err = c.pinRoot()
	}
	if err == nil {
		err = c.pinMounts(ctx)
	}
	// If the process was exiting meanwhile, neither a success nor an error can be trusted.
	if !c.Process.Alive() {
		return proc.ErrNoProcess
	}
	if errors.Is(err, fs.ErrPermission) && !container.IsDown(err) {
		const format = "the agent may not look into the container %s: %v"
		return copywork.Errorf(copywork.PermissionDenied, format, c.req.Name, err).
			WithRemedy("Give it CAP_SYS_PTRACE and CAP_DAC_OVERRIDE, as its unit does. " +
				"Rootless Podman needs the kernel's overlay, not fuse-overlayfs.")
	}
	return err
}

func (c *Container) pinRoot() error {
	belongs, err := c.Process.BelongsTo(c.req.Info.ID)
	if err != nil {
		return err
	}
	if !belongs && c.GVisor == nil {
		return proc.ErrNoProcess
	}
	c.ids, err = owner.ProcessIDs(c.Process)
	if err != nil {
		return err
	}
	c.Root, err = guestfs.OpenMountRoot(c.Process.Path("root"), c.checkRoot)
	if err != nil {
		return err
	}
	return c.prepareRoot()
}

// checkRoot fails unless the process's root is the root filesystem that the engine made. A guest may chroot into one
// of its mounts, and the process that runs a VM has a root of its own.
func (c *Container) checkRoot(found guestfs.Mount) error {
	if c.GVisor != nil {
		return nil // No guest can change the root of a gofer.
	}
	table, err := c.Process.Mounts()
	if err != nil {
		return err
	}
	root, listed := table.Find(int(found.ID))
	hasProc := slices.ContainsFunc(table, func(m *proc.Mount) bool {
		return m.Parent == root.ID && m.Mountpoint == "/proc" && m.FSType == "proc"
	})
	isWholeOverlay := strings.Contains(root.FSType, "overlay") && root.Root == "/"
	matchesDriver := isWholeOverlay || !c.req.Info.OverlayRoot
	if listed && hasProc && matchesDriver {
		return nil
	}
	const format = "the root of the first process of %s is not the container's root filesystem"
	return copywork.Errorf(copywork.Unsupported, format, c.req.Name).
		WithRemedy("It may have changed its root. " + container.VMRemedy)
}

// pinMounts places the container's mounts. It leaves out the implied mounts that the container turns out not to have.
func (c *Container) pinMounts(ctx context.Context) error {
	mounts, err := c.declaredMounts(ctx, nil)
	if err != nil {
		return err
	}
	table, err := c.Process.Mounts()
	if err != nil {
		return err
	}
	open := c.openRunningMount
	if c.GVisor != nil {
		open = c.openGoferMount
	}
	c.closeKernelMounts()
	for _, m := range mounts {
		found, err := c.locate(&m)
		if err != nil {
			return err
		}
		if !found {
			continue
		}
		if m.Implied && !table.HasMountpoint(m.path.String()) {
			continue
		}
		if err := c.place(ctx, m, open); err != nil {
			return err
		}
	}
	return nil
}

var errNoMount = errors.New("is not a mount point")

// openRunningMount returns nil if nothing is mounted at m's path now. Work then treats whatever is at that path like
// any other entry of the tree.
func (c *Container) openRunningMount(ctx context.Context, m declaredMount) (*guestfs.Dir, error) {
	parent, err := c.openDir(m.path.Dir())
	if isOutOfReach(err) {
		return nil, nil // the work will meet this error itself, if it goes that way
	}
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	check := func(found guestfs.Mount) error { return c.checkMount(ctx, m, found) }
	dir, err := parent.OpenMount(m.path.Base().String(), check)
	switch {
	case errors.Is(err, errNoMount) || errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case errors.Is(err, syscall.ENOTDIR):
		return nil, errMountedFile(m)
	}
	return dir, err
}

// checkMount refuses anything that a guest has mounted over the engine's mount, or in place of it.
func (c *Container) checkMount(ctx context.Context, m declaredMount, found guestfs.Mount) error {
	table, err := c.Process.Mounts()
	if err != nil {
		return err
	}
	top, _ := table.Find(int(found.ID))
	if top.Mountpoint != m.path.String() {
		return errNoMount
	}
	if below, _ := table.Find(top.Parent); below.Mountpoint == top.Mountpoint {
		return errCovered(m)
	}
	if m.Type != container.TypeTmpfs {
		return c.checkSameAsHostSide(ctx, m, found)
	}
	// A tmpfs has no directory on the host to compare with. The engine mounts a whole new tmpfs, at one path only.
	mountedElsewhere := slices.ContainsFunc(table, func(other *proc.Mount) bool {
		return other.Major == top.Major && other.Minor == top.Minor && other.ID != top.ID
	})
	if top.FSType != "tmpfs" || top.Root != "/" || mountedElsewhere {
		return errCovered(m)
	}
	return nil
}

// checkSameAsHostSide fails unless found is the very directory that the engine names, and the guard allows it.
func (c *Container) checkSameAsHostSide(ctx context.Context, m declaredMount, found guestfs.Mount) error {
	if _, err := c.checkedVolume(ctx, m); err != nil {
		return err
	}
	hostPath, err := guard.Resolve(filepath.Clean(m.Source))
	if err != nil {
		return err
	}
	hostSide, err := c.openHostSide(m, hostPath)
	if errors.Is(err, fs.ErrNotExist) {
		return errCovered(m) // the caller would take ErrNotExist to mean that the guest's path is missing
	}
	if err != nil {
		return err
	}
	defer hostSide.Close()
	want, err := hostSide.Stat()
	switch {
	case err != nil:
		return err
	case found.Device == want.Device && found.Inode == want.Inode:
		return nil
	case m.SubpathUnknown:
		return c.errSubpathUnknown(m)
	}
	return errCovered(m)
}

func errCovered(m declaredMount) error {
	return errBoundary(m.path, "is not the mount that the engine made there").
		WithRemedy("Sluice enters no mount that a guest made. Unmount it, or restart the container.")
}

func errMountedFile(m declaredMount) error {
	return errBoundary(m.path, "is a mounted file").
		WithRemedy("Only directories are entered. Mount the folder that holds it.")
}
