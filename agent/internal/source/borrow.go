package source

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/transient"
)

// borrowRoot has Podman keep the root filesystem mounted until Close. It leaves Root nil if the agent cannot
// see that mount.
func (c *container) borrowRoot(ctx context.Context) error {
	path, err := c.docker.engine.MountRoot(ctx, c.Incarnation)
	if err != nil {
		return err
	}
	// A mount that is left behind goes with the container.
	c.release = func() { _ = c.docker.engine.UnmountRoot(context.WithoutCancel(ctx), c.Incarnation) }

	// Podman keeps its mounts from spreading to other mount namespaces, such as the one that the agent's unit
	// makes. So the agent looks through the process that listens on Podman's socket, and then in its own.
	pid, err := c.docker.engine.ListenerPID(ctx)
	if err != nil {
		return err
	}
	views := []string{"/"}
	listener, err := pinProcess(pid)
	if transient.Is(err) {
		return err
	}
	if err == nil {
		defer listener.close()
		views = []string{listener.path("root"), "/"}
	}
	for _, view := range views {
		c.Root, err = c.openMounted(filepath.Join(view, path))
		if transient.Is(err) {
			return err
		}
		if err == nil {
			return c.adoptRoot()
		}
	}
	return nil
}

// openMounted opens the root filesystem at path. Where an overlay is not mounted, path is an empty directory.
func (c *container) openMounted(path string) (*guestfs.Dir, error) {
	if strings.Contains(c.info.Driver, "overlay") {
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

func (c *container) errRootHidden() error {
	return c.errNotRunning(copywork.Path{}, "is mounted where the agent cannot see it").
		WithRemedy(`Start it, or give the agent CAP_SYS_PTRACE, or set skip_mount_home = "true" under ` +
			`[storage.options.overlay] in Podman's storage.conf and restart the host.`)
}
