package source

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"example.com/sluice/agent/internal/engine"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/symlink"
	"example.com/sluice/internal/transient"
)

// pinStopped reaches the mounts of a container that has no process from the host's
// side, and its root filesystem if the work needs that and the engine has a way.
func (c *container) pinStopped(ctx context.Context) error {
	c.ids, c.NoOwner = c.plannedIDs()
	spec, err := readSpec(c.info.OCIConfigPath)
	if err != nil {
		return err
	}
	mounts, err := c.declaredMounts(ctx, spec)
	if err != nil {
		return err
	}
	// Docker mounts a root filesystem only for a start and for its archive endpoints.
	// Rootless Podman mounts it in a namespace of its own.
	borrows := c.facts.Podman && !c.facts.Rootless && !c.staysWithin(mounts)
	if borrows {
		if err := c.borrowRoot(ctx); err != nil {
			return err
		}
	}
	if err := c.placeStopped(ctx, mounts); err != nil || c.Root != nil {
		return err
	}
	if err := c.addAliases(); err != nil {
		return err
	}
	outside := slices.IndexFunc(c.paths, func(path copywork.Path) bool { return c.MountOf(path) == nil })
	switch {
	case outside < 0:
		return nil
	case borrows:
		return c.errRootHidden()
	case len(c.layers.dirs) == 0:
		// A symlink that the agent cannot read may lead a mount there.
		return c.errNotRunning(c.paths[outside], "is not below the destination of any of its mounts")
	}
	return c.errNotRunning(c.paths[outside], "is in its root filesystem")
}

// maxSpec bounds the runtime's config.json, most of which is the environment and the seccomp profile.
const maxSpec = 16 << 20

// readSpec returns nil if the engine has written no config.json that the agent can use.
func readSpec(path string) (*engine.Spec, error) {
	if !filepath.IsAbs(path) {
		return nil, nil
	}
	var text string
	dir, err := guestfs.OpenRoot(filepath.Dir(path))
	if err == nil {
		text, err = readFileIn(dir, filepath.Base(path), maxSpec)
		_ = dir.Close()
	}
	if transient.Is(err) {
		return nil, err
	}
	var spec *engine.Spec
	if usable := err == nil && json.Unmarshal([]byte(text), &spec) == nil; !usable {
		spec = nil
	}
	return spec, nil
}

// staysWithin reports whether all of the work's paths lie at or below the destinations of mounts.
func (c *container) staysWithin(mounts []declared) bool {
	for _, path := range c.paths {
		if !slices.ContainsFunc(mounts, func(m declared) bool { return m.named.Contains(path) }) {
			return false
		}
	}
	return true
}

// placeStopped places the implied mounts last. They are all closed, and one of them must not bar the way to a
// volume that lies inside it, as /tmp/out lies inside the tmpfs of --read-only.
func (c *container) placeStopped(ctx context.Context, mounts []declared) error {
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
			if !found || m.Implied && c.leadsToTheWork(m.path) {
				continue
			}
			if err := c.place(ctx, m, c.openIdle); err != nil {
				return err
			}
			if err := c.closeProvidedLink(m); err != nil {
				return err
			}
		}
	}
	return nil
}

// leadsToTheWork reports whether an entered mount below dir holds one of the work's paths, by either name.
func (c *container) leadsToTheWork(dir copywork.Path) bool {
	return slices.ContainsFunc(c.placed, func(m declared) bool {
		holds := func(path copywork.Path) bool { return m.path.Contains(path) || m.named.Contains(path) }
		return !m.Implied && dir.Contains(m.path) && slices.ContainsFunc(c.paths, holds)
	})
}

// closeProvidedLink closes a symlink that stands where the engine supplies a file, as /etc/resolv.conf often
// does. A file that replaced the link would be covered at the start.
func (c *container) closeProvidedLink(m declared) error {
	if m.Type != engine.TypeProvided || m.path == m.named {
		return nil
	}
	parent, err := symlink.Resolve(m.named.Dir(), c.readlink)
	if err != nil {
		return err
	}
	m.path = parent.Join(m.named.Base())
	c.refuse(m.path, errProvided(m))
	return nil
}

// addAliases lets the work name a mount by its destination, where that differs from its real path.
// It is for a tree without a root filesystem, which has no symlink on the way.
func (c *container) addAliases() error {
	for _, m := range c.placed {
		if c.MountOf(m.named) != nil || !slices.ContainsFunc(c.paths, m.named.Contains) {
			continue
		}
		if outer := c.MountOf(m.path); outer != nil && outer.Dir == nil {
			c.refuse(m.named, outer.Refusal)
			continue
		}
		for _, inner := range slices.Clone(c.Mounts) {
			if !m.path.Contains(inner.Path) {
				continue
			}
			alias := Mount{Path: m.named, Refusal: inner.Refusal}
			for _, name := range inner.Path.Names()[len(m.path.Names()):] {
				alias.Path = alias.Path.Join(name)
			}
			if inner.Dir != nil {
				var err error
				if alias.Dir, err = inner.Dir.Reopen(); err != nil {
					return err
				}
			}
			c.Mounts = append(c.Mounts, alias)
		}
	}
	return nil
}

func (c *container) errNotRunning(path copywork.Path, why string) *copywork.Error {
	return copywork.Errorf(copywork.NotRunning, "the container %s is not running, and %s %s", c.Name, path, why).
		WithRemedy("Start it, or use a plain volume or bind mount that is listed in the source's mounts.")
}

// openIdle opens what the container will have at m, once it runs. No link is
// followed: the source of one mount may lie in another, where the guest could
// have put a link in its place.
func (c *container) openIdle(ctx context.Context, m declared) (*guestfs.Dir, error) {
	switch {
	case m.Type == engine.TypeTmpfs:
		return nil, c.errNotRunning(m.path, "is a tmpfs")
	case m.hasOption("idmap"):
		return nil, c.errNotRunning(m.path, "is a mount whose owners the engine maps only at a start")
	case m.SubpathUnknown:
		return nil, c.errSubpathUnknown(m)
	}
	path, err := c.idleSource(ctx, m)
	if err != nil {
		return nil, err
	}
	dir, err := c.openHostSide(m, path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, c.errNotRunning(m.path, "is a mount of a folder that the host does not have")
	case errors.Is(err, guestfs.ErrSymlink):
		return nil, c.errNotRunning(m.path, "is a mount whose subpath has a symlink in it")
	case !errors.Is(err, syscall.ENOTDIR):
		return dir, err
	}
	resolved, err := resolve(path)
	switch {
	case err != nil:
		return nil, err
	case resolved != path:
		return nil, c.errNotRunning(m.path, "is a mount whose path on the host has a symlink in it")
	}
	return nil, errMountedFile(m)
}

// idleSource returns the host's path for a mount that needs no action of the engine's to have its files.
func (c *container) idleSource(ctx context.Context, m declared) (string, error) {
	path := filepath.Clean(m.Source)
	volume, err := c.volume(ctx, m)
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
	return resolve(path) // the engine's own directories
}
