package pin

import (
	"context"
	"errors"
	"slices"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/symlink"
	"example.com/sluice/internal/transient"
)

// KernelMounts are in every container, and are never entered.
var KernelMounts = []string{"/proc", "/sys", "/dev"}

// declaredMount is a mount that the engine says it gives the container.
type declaredMount struct {
	container.Mount
	// destination is the path that the engine was given.
	destination copywork.Path
	// path is the real path, to which the symlinks in destination lead.
	path copywork.Path
	// allowed says that the config lists the destination. The config does not go by real paths, because a guest could
	// use symlinks to give any mount a real path that is listed.
	allowed bool
}

func (m declaredMount) depth() int { return len(m.destination.Names()) }

// contains reports whether path lies at or below the mount, by its real path or by its destination.
func (m declaredMount) contains(path copywork.Path) bool {
	return m.path.Contains(path) || m.destination.Contains(path)
}

// blocks reports whether path, which lies at or below m, is unavailable for a symlink or another mount: either m is
// closed, or m itself is at path.
func (m *Mount) blocks(path copywork.Path) bool { return m.Dir == nil || m.Path == path }

// mountOpener returns the directory of an allowed mount, or nil if the mount is not there.
type mountOpener func(context.Context, declaredMount) (*guestfs.Dir, error)

// declaredMounts returns the container's mounts in the order in which the engines make them, which is by the number
// of names in their destinations.
func (c *Container) declaredMounts(ctx context.Context, spec *container.Spec) ([]declaredMount, error) {
	mounts, err := c.req.Engine.Mounts(ctx, spec)
	if err != nil {
		return nil, err
	}
	var all []declaredMount
	for _, m := range mounts {
		destination, err := copywork.ParsePath(m.Destination)
		if err != nil {
			continue // no request can name this path either
		}
		all = append(all, declaredMount{
			Mount:       m,
			destination: destination,
			path:        destination,
			allowed:     slices.Contains(c.req.AllowedMounts, destination),
		})
	}
	slices.SortStableFunc(all, func(a, b declaredMount) int { return a.depth() - b.depth() })
	return all, nil
}

func (c *Container) closeKernelMounts() {
	for _, name := range KernelMounts {
		path, _ := copywork.ParsePath(name) // the names are valid
		c.addClosed(path, errBoundary(path, "is another mount").WithRemedy("Use a path outside it."))
	}
}

// locate sets m.path. It follows the symlinks in the destination with the earlier mounts in place, as the runtime
// does. If the symlinks lead nowhere, locate closes the destination and returns false.
func (c *Container) locate(m *declaredMount) (bool, error) {
	path, err := symlink.Resolve(m.destination, c.readlink)
	if transient.Is(err) {
		return false, err
	}
	if err == nil && path.IsRoot() {
		err = errors.New("it leads to the root")
	}
	if err != nil {
		c.addClosed(m.destination, errBoundary(m.destination, "is a mount whose path cannot be followed: "+err.Error()).
			WithRemedy("Mount it at a path that has no symlink in it."))
		return false, nil //nolint:nilerr // only this mount is refused, and the container can still be served
	}
	m.path = path
	return true, nil
}

// place adds a located mount to the tree. The mount is entered if it is allowed and understood, and otherwise closed.
func (c *Container) place(ctx context.Context, m declaredMount, open mountOpener) error {
	hidden := false
	if !m.Implied {
		hidden = c.closeOverlaps(m)
	}
	c.placed = append(c.placed, m)
	if hidden || c.isBlocked(m.path) {
		return nil
	}
	var dir *guestfs.Dir
	err := m.checkUnderstood()
	if err == nil && !m.allowed {
		err = errBoundary(m.path, "is another mount").
			WithRemedy("To enter it, list " + m.destination.String() + " in the source's mounts in the agent's config.")
	}
	if err == nil {
		dir, err = open(ctx, m)
	}
	switch {
	case err != nil && c.failsTheWork(m, err):
		return err
	case err != nil:
		c.addClosed(m.path, err)
	case dir != nil:
		return c.enter(m, dir)
	}
	return nil
}

// enter adds an open mount to the tree.
func (c *Container) enter(m declaredMount, dir *guestfs.Dir) error {
	view := c.view(!m.RW)
	dir.SetView(view)
	c.Mounts = append(c.Mounts, Mount{Path: m.path, Dir: dir})
	if !c.req.Info.SharesByGroup {
		return nil
	}
	if isSetgid, err := dir.IsSetgid(); !isSetgid {
		return err
	}
	view.KeepSetgid = true
	dir.SetView(view)
	top, err := dir.Stat()
	c.Mounts[len(c.Mounts)-1].Group = &top.GID
	return err
}

// isBlocked reports whether path lies in a closed mount, or has a mount already.
func (c *Container) isBlocked(path copywork.Path) bool {
	outer := c.mountOf(path)
	return outer != nil && outer.blocks(path)
}

// failsTheWork reports whether an error in opening m must fail the whole work, rather than close m. A walk skips a
// closed mount, so a passing fault must not close a mount that the work can meet: the work would succeed with files
// missing. A failing disk under a mount that the work cannot meet leaves the other mounts in service.
func (c *Container) failsTheWork(m declaredMount, err error) bool {
	if container.IsDown(err) || transient.IsShortage(err) {
		return true
	}
	mayPass := transient.Is(err) || container.IsRefusal(err)
	meetsMount := func(path copywork.Path) bool { return path.Contains(m.path) || m.contains(path) }
	return mayPass && slices.ContainsFunc(c.req.Paths, meetsMount)
}

// closeOverlaps handles symlinks that lead one mount onto another, or into a mount that the engine may make later.
// The outer mount may then hide the inner one, so the inner one is closed. The result says whether m itself was closed.
func (c *Container) closeOverlaps(m declaredMount) (hidden bool) {
	for _, earlier := range c.placed {
		switch {
		case m.path.Contains(earlier.path):
			c.closeBelow(earlier.path, errOverlap(earlier, m))
			if m.path == earlier.path {
				hidden = true
			}
		case earlier.path.Contains(m.path) && earlier.depth() == m.depth():
			// The engine may make two mounts of the same depth in either order.
			c.closeBelow(m.path, errOverlap(m, earlier))
			hidden = true
		}
	}
	return hidden
}

func errOverlap(inner, outer declaredMount) error {
	const format = "symlinks lead the mounts at %s and %s to %s, where one may hide the other"
	return copywork.Errorf(copywork.MountBoundary, format, inner.destination, outer.destination, inner.path).
		WithRemedy("Mount each at its real path.")
}

// closeBelow replaces the mounts at and below path with one closed mount.
func (c *Container) closeBelow(path copywork.Path, why error) {
	isBelow := func(m Mount) bool { return path.Contains(m.Path) }
	for _, m := range c.Mounts {
		if isBelow(m) && m.Dir != nil {
			_ = m.Dir.Close()
		}
	}
	c.Mounts = slices.DeleteFunc(c.Mounts, isBelow)
	c.addClosed(path, why)
}

// addClosed records a closed mount at path, unless path lies in a closed mount or has a mount already.
func (c *Container) addClosed(path copywork.Path, why error) {
	if !c.isBlocked(path) {
		c.Mounts = append(c.Mounts, Mount{Path: path, Refusal: copywork.AsError(why)})
	}
}

func errBoundary(path copywork.Path, why string) *copywork.Error {
	return copywork.Errorf(copywork.MountBoundary, "%s %s", path, why)
}
