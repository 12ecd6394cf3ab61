package pin

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/guard"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/symlink"
	"example.com/sluice/internal/transient"
)

// pinStopped opens the mounts of a container that has no process, by their paths on the host. It opens the root
// filesystem too, if the work needs it and the engine can mount it.
func (c *Container) pinStopped(ctx context.Context) error {
	c.ids, c.NoOwner = c.plannedIDs()
	spec, err := readSpec(c.req.Info.SpecPath)
	if err != nil {
		return err
	}
	mounts, err := c.declaredMounts(ctx, spec)
	if err != nil {
		return err
	}
	wantsRoot := c.req.Info.CanMountRoot && !c.isStoppedGVisor() && !c.staysWithin(mounts)
	if wantsRoot {
		if err := c.mountRoot(ctx); err != nil {
			return err
		}
	}
	if err := c.placeStopped(ctx, mounts); err != nil {
		return err
	}
	if c.Root != nil {
		return nil
	}
	if err := c.addAliases(); err != nil {
		return err
	}
	outside := c.firstPathOutsideMounts()
	switch {
	case outside < 0:
		return nil
	case c.isStoppedGVisor():
		return c.errRootPrivate(c.req.Paths[outside])
	case wantsRoot:
		return c.errRootHidden()
	case len(c.layers.dirs) == 0:
		// The path may still be in a mount, by way of a symlink that the agent cannot read without the layers.
		return c.errNotRunning(c.req.Paths[outside], "is not below the destination of any of its mounts")
	}
	return c.errNotRunning(c.req.Paths[outside], "is in its root filesystem")
}

// firstPathOutsideMounts returns the index of the first of the work's paths that lies in no mount, or -1.
func (c *Container) firstPathOutsideMounts() int {
	return slices.IndexFunc(c.req.Paths, func(path copywork.Path) bool { return c.mountOf(path) == nil })
}

// plannedIDs returns the id maps that the container will get at its start. If those cannot be known, it returns
// empty maps, under which no owner can be set, and the reason.
func (c *Container) plannedIDs() (guestfs.View, error) {
	view, err := c.req.Engine.PlannedIDs()
	if err == nil || transient.Is(err) {
		return view, err
	}
	const format = "the container %s is not running, so the agent cannot tell who should own its files: %v"
	why := copywork.Errorf(copywork.NotRunning, format, c.req.Name, err).WithRemedy("Start it first.")
	return guestfs.View{UIDs: guestfs.IDMap{}, GIDs: guestfs.IDMap{}}, why
}

// maxSpecSize limits the runtime's config.json, most of which is the environment and the seccomp profile.
const maxSpecSize = 16 << 20

// readSpec returns nil if the engine has written no config.json that the agent can use.
func readSpec(path string) (*container.Spec, error) {
	if !filepath.IsAbs(path) {
		return nil, nil
	}
	var text string
	dir, err := guestfs.OpenRoot(filepath.Dir(path))
	if err == nil {
		text, err = readFileIn(dir, filepath.Base(path), maxSpecSize)
		_ = dir.Close()
	}
	var spec *container.Spec
	if err == nil {
		err = json.Unmarshal([]byte(text), &spec)
	}
	if err != nil {
		return nil, transient.Only(err)
	}
	return spec, nil
}

// staysWithin reports whether all of the work's paths lie at or below the destinations of mounts.
func (c *Container) staysWithin(mounts []declaredMount) bool {
	for _, path := range c.req.Paths {
		if !slices.ContainsFunc(mounts, func(m declaredMount) bool { return m.destination.Contains(path) }) {
			return false
		}
	}
	return true
}

// placeStopped places the implied mounts last. Implied mounts are all closed, and must not bar the way to a volume
// inside them. For example, a volume at /tmp/out lies inside the tmpfs that --read-only puts at /tmp.
func (c *Container) placeStopped(ctx context.Context, mounts []declaredMount) error {
	c.closeKernelMounts()
	for _, implied := range []bool{false, true} {
		for _, m := range mounts {
			if m.Implied != implied {
				continue
			}
			found, err := c.locate(&m)
			if err != nil {
				return err
			}
			if !found {
				continue
			}
			if m.Implied && c.leadsToTheWork(m.path) {
				continue
			}
			if err := c.place(ctx, m, c.openStoppedMount); err != nil {
				return err
			}
			if err := c.closeProvidedLink(m); err != nil {
				return err
			}
		}
	}
	return nil
}

// leadsToTheWork reports whether one of the work's paths lies in a mount below dir that the user asked for.
func (c *Container) leadsToTheWork(dir copywork.Path) bool {
	return slices.ContainsFunc(c.placed, func(m declaredMount) bool {
		return !m.Implied && dir.Contains(m.path) && slices.ContainsFunc(c.req.Paths, m.contains)
	})
}

// closeProvidedLink closes a symlink that stands where the engine supplies a file, as /etc/resolv.conf often does.
// If work replaced the link with a file, the engine's mount would cover that file at the next start.
func (c *Container) closeProvidedLink(m declaredMount) error {
	if m.Type != container.TypeProvided || m.path == m.destination {
		return nil
	}
	parent, err := symlink.Resolve(m.destination.Dir(), c.readlink)
	if err != nil {
		return err
	}
	m.path = parent.Join(m.destination.Base())
	c.addClosed(m.path, errProvided(m))
	return nil
}

// addAliases lets the work name a mount by its destination, where that differs from its real path. It is only for
// a tree without a root filesystem, in which the work cannot meet the symlink that causes the difference.
func (c *Container) addAliases() error {
	for _, m := range c.placed {
		if c.mountOf(m.destination) != nil || !slices.ContainsFunc(c.req.Paths, m.destination.Contains) {
			continue
		}
		if err := c.addAlias(m); err != nil {
			return err
		}
	}
	return nil
}

// addAlias repeats m at its destination, together with the mounts inside m.
func (c *Container) addAlias(m declaredMount) error {
	if outer := c.mountOf(m.path); outer != nil && outer.Dir == nil {
		c.addClosed(m.destination, outer.Refusal)
		return nil
	}
	for _, inner := range slices.Clone(c.Mounts) {
		if !m.path.Contains(inner.Path) {
			continue
		}
		alias := Mount{Path: m.destination, Refusal: inner.Refusal, Group: inner.Group}
		for _, name := range inner.Path.Names()[len(m.path.Names()):] {
			alias.Path = alias.Path.Join(name)
		}
		if inner.Dir != nil {
			dir, err := inner.Dir.Reopen()
			if err != nil {
				return err
			}
			alias.Dir = dir
		}
		c.Mounts = append(c.Mounts, alias)
	}
	return nil
}

func (c *Container) errNotRunning(path copywork.Path, why string) *copywork.Error {
	return copywork.Errorf(copywork.NotRunning, "the container %s is not running, and %s %s", c.req.Name, path, why).
		WithRemedy("Start it, or use a plain volume or bind mount that is listed in the source's mounts.")
}

// openStoppedMount opens the directory that the container will have at m once it runs. It follows no symlink: the
// host path of one mount may lie inside another mount, where the guest could have replaced it with a link.
func (c *Container) openStoppedMount(ctx context.Context, m declaredMount) (*guestfs.Dir, error) {
	if err := c.checkSharedWhileStopped(m); err != nil {
		return nil, err
	}
	switch {
	case m.Type == container.TypeTmpfs:
		return nil, c.errNotRunning(m.path, "is a tmpfs")
	case m.hasOption("idmap"):
		return nil, c.errNotRunning(m.path, "is a mount whose owners the engine maps only at a start")
	case m.SubpathUnknown:
		return nil, c.errSubpathUnknown(m)
	}
	hostPath, err := c.stoppedHostPath(ctx, m)
	if err != nil {
		return nil, err
	}
	dir, err := c.openHostSide(m, hostPath)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, c.errNotRunning(m.path, "is a mount of a folder that the host does not have")
	case errors.Is(err, guestfs.ErrSymlink):
		return nil, c.errNotRunning(m.path, "is a mount whose subpath has a symlink in it")
	case errors.Is(err, syscall.ENOTDIR):
		return nil, c.explainNotDirectory(m, hostPath)
	}
	return dir, err
}

// explainNotDirectory tells a symlink in hostPath from a mounted file. Opening either fails with ENOTDIR.
func (c *Container) explainNotDirectory(m declaredMount, hostPath string) error {
	resolved, err := guard.Resolve(hostPath)
	if err != nil {
		return err
	}
	if resolved != hostPath {
		return c.errNotRunning(m.path, "is a mount whose path on the host has a symlink in it")
	}
	return errMountedFile(m)
}

// stoppedHostPath returns where the host has the files of m. It fails for a volume whose files appear only when the
// engine mounts them at a start.
func (c *Container) stoppedHostPath(ctx context.Context, m declaredMount) (string, error) {
	path := filepath.Clean(m.Source)
	volume, err := c.checkedVolume(ctx, m)
	if err != nil || volume == nil {
		return path, err
	}
	const later = ", which the engine mounts only at a start"
	if volume.Driver != "local" {
		return "", c.errNotRunning(m.path, "is a volume of the driver "+volume.Driver+later)
	}
	if option := mountingOption(volume); option != "" {
		return "", c.errNotRunning(m.path, "is a volume with the option "+option+later)
	}
	// The path of a volume leads only through the engine's own directories, so its symlinks may be followed.
	return guard.Resolve(path)
}
