package source

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"example.com/sluice/agent/internal/engine"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
)

// pinRunning reaches a container through its first process, as it sees itself.
func (c *container) pinRunning(ctx context.Context) (err error) {
	if c.process, err = pinProcess(c.info.State.Pid); err != nil {
		return err
	}
	c.release = c.process.close
	if err = c.pinRoot(); err == nil {
		err = c.pinMounts(ctx)
	}
	// What was seen of a process that was ending means nothing.
	if !c.process.alive() {
		return errNoProcess
	}
	if errors.Is(err, fs.ErrPermission) && !Unreachable(err) {
		return copywork.Errorf(copywork.PermissionDenied, "the agent may not look into the container %s: %v", c.Name, err).
			WithRemedy("Give it CAP_SYS_PTRACE and CAP_DAC_OVERRIDE, as its unit does. Rootless Podman needs the kernel's overlay, not fuse-overlayfs.")
	}
	return err
}

func (c *container) pinRoot() error {
	belongs, err := c.process.belongsTo(c.Incarnation)
	if err != nil {
		return err
	}
	if !belongs {
		return errNoProcess
	}
	if c.ids, err = c.process.idMaps(); err != nil {
		return err
	}
	if c.Root, err = guestfs.OpenMountRoot(c.process.path("root"), c.admitRoot); err != nil {
		return err
	}
	return c.adoptRoot()
}

// admitRoot sees that the process's root is the one that the engine made. A guest
// may chroot into one of its mounts, and a VM's process has a root of its own.
func (c *container) admitRoot(found guestfs.Mount) error {
	table, err := c.process.mounts()
	if err != nil {
		return err
	}
	root, listed := table.find(found.ID)
	hasProc := slices.ContainsFunc(table, func(m mountEntry) bool { return m.parent == found.ID && m.point == "/proc" && m.fstype == "proc" })
	if listed && hasProc && (!strings.Contains(c.info.Driver, "overlay") || strings.Contains(root.fstype, "overlay") && root.root == "/") {
		return nil
	}
	return copywork.Errorf(copywork.Unsupported, "the root of the first process of %s is not the container's root filesystem", c.Name).
		WithRemedy("It may have changed its root. " + hiddenFilesRemedy)
}

// pinMounts leaves out the implied mounts that the container turns out not to have.
func (c *container) pinMounts(ctx context.Context) error {
	mounts, err := c.declaredMounts(ctx, nil)
	if err != nil {
		return err
	}
	table, err := c.process.mounts()
	if err != nil {
		return err
	}
	c.closeKernelMounts()
	for _, m := range mounts {
		found, err := c.locate(&m)
		if err != nil {
			return err
		}
		if !found || m.Implied && !table.hasPoint(m.path.String()) {
			continue
		}
		if err := c.place(ctx, m, c.enter); err != nil {
			return err
		}
	}
	return nil
}

var errNoMount = errors.New("is not a mount point")

// enter returns nil if there is no mount at m's path now. What is there instead is
// then met like anything else in the tree.
func (c *container) enter(ctx context.Context, m declared) (*guestfs.Dir, error) {
	parent, err := c.descend(m.path.Dir())
	if isOutOfReach(err) {
		return nil, nil // the work will meet this error itself, if it goes that way
	}
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	dir, err := parent.OpenMount(m.path.Base().String(), func(found guestfs.Mount) error { return c.admitMount(ctx, m, found) })
	switch {
	case errors.Is(err, errNoMount) || errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case errors.Is(err, syscall.ENOTDIR):
		return nil, errMountedFile(m)
	}
	return dir, err
}

// admitMount refuses what a guest has mounted over the engine's mount, or in its place.
func (c *container) admitMount(ctx context.Context, m declared, found guestfs.Mount) error {
	table, err := c.process.mounts()
	if err != nil {
		return err
	}
	top, _ := table.find(found.ID)
	below, _ := table.find(top.parent)
	shared := slices.ContainsFunc(table, func(o mountEntry) bool { return o.device == top.device && o.id != top.id })
	switch {
	case top.point != m.path.String():
		return errNoMount
	case below.point == top.point, m.Type == engine.TypeTmpfs && (top.fstype != "tmpfs" || top.root != "/" || shared):
		return errCovered(m)
	case m.Type == engine.TypeTmpfs:
		return nil
	}
	return c.matchHostSide(ctx, m, found)
}

func errCovered(m declared) error {
	return boundary(m.path, "is not the mount that the engine made there").WithRemedy("Sluice enters no mount that a guest made. Unmount it, or restart the container.")
}

func errMountedFile(m declared) error {
	return boundary(m.path, "is a mounted file").WithRemedy("Only directories are entered. Mount the folder that holds it.")
}

// matchHostSide sees that found is the very directory that the engine names, and
// that this one may be served.
func (c *container) matchHostSide(ctx context.Context, m declared, found guestfs.Mount) error {
	if _, err := c.volume(ctx, m); err != nil {
		return err
	}
	source, err := resolve(filepath.Clean(m.Source))
	if err != nil {
		return err
	}
	host, err := c.openHostSide(m, source)
	if errors.Is(err, fs.ErrNotExist) {
		return errCovered(m) // and not a guest's path that is missing
	}
	if err != nil {
		return err
	}
	defer host.Close()
	want, err := host.Stat()
	switch {
	case err != nil || found.Device == want.Device && found.Inode == want.Inode:
		return err
	case m.SubpathUnknown:
		return c.errSubpathUnknown(m)
	}
	return errCovered(m)
}
