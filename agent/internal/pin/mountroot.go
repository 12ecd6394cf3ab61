package pin

import (
	"context"
	"errors"
	"path/filepath"

	"example.com/sluice/agent/internal/proc"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/transient"
)

// mountRoot has the engine keep a stopped container's root filesystem mounted until Close. It leaves c.Root nil if
// the agent cannot see that mount.
func (c *Container) mountRoot(ctx context.Context) error {
	mount, err := c.req.Engine.MountRoot(ctx)
	if err != nil {
		return err
	}
	c.unmountRoot = mount.Unmount

	// Podman keeps its mounts from propagating to other mount namespaces, such as the one that the agent's systemd unit
	// makes. So the agent looks in the engine's namespace first, and then in its own.
	namespaceRoots := []string{"/"}
	engineProcess, err := proc.Open(mount.EnginePid)
	if transient.Is(err) {
		return err
	}
	if err == nil {
		defer engineProcess.Close()
		namespaceRoots = []string{engineProcess.Path("root"), "/"}
	}
	for _, namespaceRoot := range namespaceRoots {
		c.Root, err = c.openMountedRoot(filepath.Join(namespaceRoot, mount.Path))
		if transient.Is(err) {
			return err
		}
		if err == nil {
			return c.prepareRoot()
		}
	}
	return nil
}

// openMountedRoot opens the root filesystem at path. An overlay must be a mount point, because in a namespace where
// the overlay is not mounted, path is an empty directory.
func (c *Container) openMountedRoot(path string) (*guestfs.Dir, error) {
	if c.req.Info.OverlayRoot {
		parent, err := guestfs.OpenRoot(filepath.Dir(path))
		if err != nil {
			return nil, err
		}
		defer parent.Close()
		if _, err := parent.Lstat(filepath.Base(path)); !errors.Is(err, guestfs.ErrMount) {
			return nil, errors.Join(errNoMount, err)
		}
	}
	return guestfs.OpenRoot(path)
}

func (c *Container) errRootHidden() error {
	return c.errNotRunning(copywork.Path{}, "is mounted where the agent cannot see it").
		WithRemedy(`Start it, or give the agent CAP_SYS_PTRACE, or set skip_mount_home = "true" under ` +
			`[storage.options.overlay] in Podman's storage.conf and restart the host.`)
}
