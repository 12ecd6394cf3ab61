package source

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"syscall"

	"example.com/sluice/agent/internal/engine"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/symlink"
	"example.com/sluice/internal/transient"
)

// KernelMounts are in every container, and are never entered.
var KernelMounts = []string{"/proc", "/sys", "/dev"}

// declared is a mount that the engine gives the container.
type declared struct {
	engine.Mount
	// named is the destination as the engine was given it, and path is where its symlinks lead.
	named, path copywork.Path
	// listed says that the config allows the mount. The config names it by its destination, since a guest
	// could bend the real path of any mount to one that is listed.
	listed bool
}

func (m declared) depth() int { return len(m.named.Names()) }

// opener returns the directory of a listed mount, or nil if the mount is not there.
type opener func(context.Context, declared) (*guestfs.Dir, error)

// declaredMounts returns the container's mounts in the order in which the engines make them, which is by
// the number of names in their destinations.
func (c *container) declaredMounts(ctx context.Context, spec *engine.Spec) ([]declared, error) {
	mounts, err := c.docker.engine.AllMounts(ctx, c.info, spec)
	if err != nil {
		return nil, err
	}
	var all []declared
	for _, m := range mounts {
		named, err := copywork.ParsePath(m.Destination)
		if err != nil {
			continue // no request can name this path either
		}
		all = append(all, declared{Mount: m, named: named, path: named, listed: slices.Contains(c.docker.Mounts, named)})
	}
	slices.SortStableFunc(all, func(a, b declared) int { return a.depth() - b.depth() })
	return all, nil
}

func (c *container) closeKernelMounts() {
	for _, name := range KernelMounts {
		path, _ := copywork.ParsePath(name) // a constant
		c.refuse(path, boundary(path, "is another mount").WithRemedy("Use a path outside it."))
	}
}

// locate follows the symlinks in a mount's destination, with the earlier mounts in place, as the runtime
// does. If they lead nowhere, it closes the destination and returns false.
func (c *container) locate(m *declared) (bool, error) {
	path, err := symlink.Resolve(m.named, c.readlink)
	if transient.Is(err) {
		return false, err
	}
	if err == nil && path.IsRoot() {
		err = errors.New("it leads to the root")
	}
	if err != nil {
		c.refuse(m.named, boundary(m.named, "is a mount whose path cannot be followed: "+err.Error()).
			WithRemedy("Mount it at a path that has no symlink in it."))
		return false, nil //nolint:nilerr // only this mount is refused, and the container can still be served
	}
	m.path = path
	return true, nil
}

// readlink is a [symlink.Readlink] for the container's tree. It does not look into a closed mount.
func (c *container) readlink(path copywork.Path) (string, error) {
	outer := c.MountOf(path)
	if outer != nil && (outer.Dir == nil || outer.Path == path) {
		return "", nil
	}
	if outer == nil && c.Root == nil {
		return c.layers.readlink(path)
	}
	var target string
	parent, err := c.descend(path.Dir())
	if err == nil {
		target, err = linkIn(parent, path.Base())
		_ = parent.Close()
	}
	if isOutOfReach(err) {
		return "", nil
	}
	return target, err
}

// linkIn returns the text of a symlink, or "" if name is something else.
func linkIn(dir *guestfs.Dir, name copywork.Name) (string, error) {
	info, err := dir.Lstat(name.String())
	if err != nil || info.Mode.Type() != fs.ModeSymlink {
		return "", err
	}
	return dir.Readlink(name.String())
}

// isOutOfReach reports whether err shows that a path is missing, or lies behind a file, a symlink or a mount.
// EINVAL comes from reading a symlink that has just been replaced.
func isOutOfReach(err error) bool {
	causes := []error{fs.ErrNotExist, syscall.ENOTDIR, syscall.EINVAL, guestfs.ErrSymlink, guestfs.ErrMount}
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// descend opens a directory by way of the mounts that are entered already.
func (c *container) descend(path copywork.Path) (*guestfs.Dir, error) {
	start, names := c.Root, path.Names()
	if outer := c.MountOf(path); outer != nil {
		start, names = outer.Dir, names[len(outer.Path.Names()):]
	}
	return openBelow(start, names)
}

func openBelow(start *guestfs.Dir, names []copywork.Name) (*guestfs.Dir, error) {
	dir, err := start.Reopen()
	for _, name := range names {
		if err != nil {
			break
		}
		parent := dir
		dir, err = parent.OpenDir(name.String())
		_ = parent.Close()
	}
	return dir, err
}

// place puts a located mount in the tree: entered if it is listed and understood, and otherwise closed.
func (c *container) place(ctx context.Context, m declared, open opener) error {
	hidden := !m.Implied && c.closeOverlaps(m)
	c.placed = append(c.placed, m)
	if outer := c.MountOf(m.path); hidden || outer != nil && (outer.Dir == nil || outer.Path == m.path) {
		return nil
	}
	var dir *guestfs.Dir
	err := m.checkUnderstood()
	if err == nil && !m.listed {
		err = boundary(m.path, "is another mount").
			WithRemedy("To enter it, list " + m.named.String() + " in the source's mounts in the agent's config.")
	}
	if err == nil {
		dir, err = open(ctx, m)
	}
	switch {
	case err != nil && c.failsTheWork(m, err):
		return err
	case err != nil:
		c.refuse(m.path, err)
	case dir != nil:
		dir.SetView(c.view(!m.RW))
		c.Mounts = append(c.Mounts, Mount{Path: m.path, Dir: dir})
	}
	return nil
}

// failsTheWork reports whether err says nothing about the mount. A walk skips a closed mount, so such an error
// must not close one that the work can meet. A failing disk under one mount still leaves the others in service.
func (c *container) failsTheWork(m declared, err error) bool {
	if Unreachable(err) || transient.IsShortage(err) {
		return true
	}
	meets := func(path copywork.Path) bool {
		return path.Contains(m.path) || m.path.Contains(path) || m.named.Contains(path)
	}
	return (transient.Is(err) || errors.As(err, new(engine.Refusal))) && slices.ContainsFunc(c.paths, meets)
}

// closeOverlaps deals with symlinks that lead one mount onto another, or into one that the engine may make
// after it. Such an inner mount may be hidden, so it is closed. It returns true if m is one.
func (c *container) closeOverlaps(m declared) (hidden bool) {
	for _, earlier := range c.placed {
		switch {
		case m.path.Contains(earlier.path):
			c.closeBelow(earlier.path, errOverlap(earlier, m))
			hidden = hidden || m.path == earlier.path
		case earlier.path.Contains(m.path) && earlier.depth() == m.depth():
			c.closeBelow(m.path, errOverlap(m, earlier))
			hidden = true
		}
	}
	return hidden
}

func errOverlap(inner, outer declared) error {
	return copywork.Errorf(copywork.MountBoundary, "symlinks lead the mounts at %s and %s to %s, where one may hide the other",
		inner.named, outer.named, inner.path).WithRemedy("Mount each at its real path.")
}

// closeBelow replaces the mounts at and below path with one that is closed.
func (c *container) closeBelow(path copywork.Path, why error) {
	c.Mounts = slices.DeleteFunc(c.Mounts, func(m Mount) bool {
		if path.Contains(m.Path) && m.Dir != nil {
			_ = m.Dir.Close()
		}
		return path.Contains(m.Path)
	})
	c.refuse(path, why)
}

// refuse records a closed mount, unless the way to it is closed already.
func (c *container) refuse(path copywork.Path, why error) {
	if outer := c.MountOf(path); outer == nil || outer.Dir != nil && outer.Path != path {
		c.Mounts = append(c.Mounts, Mount{Path: path, Refusal: copywork.AsError(why)})
	}
}

func boundary(path copywork.Path, why string) *copywork.Error {
	return copywork.Errorf(copywork.MountBoundary, "%s %s", path, why)
}
