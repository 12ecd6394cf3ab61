package source

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"example.com/sluice/agent/internal/engine"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/transient"
)

// volume returns nil for a bind mount. A volume can be a bind mount in disguise.
func (c *container) volume(ctx context.Context, m declared) (*engine.Volume, error) {
	if m.Type != engine.TypeVolume {
		return nil, nil
	}
	volume, err := c.docker.engine.Volume(ctx, m.Name)
	if err != nil {
		return nil, err
	}
	if device := volume.Options["device"]; filepath.IsAbs(device) && strings.Contains(volume.Options["o"]+volume.Options["type"], "bind") {
		if _, err := c.guard.Check(device); err != nil {
			return nil, errRefused(m, err)
		}
	}
	return volume, nil
}

// openHostSide opens the source of m, which is at path, if it may be served.
func (c *container) openHostSide(m declared, path string) (*guestfs.Dir, error) {
	if err := errors.Join(checkNames(m.Source), c.guard.checkPath(path)); err != nil || !filepath.IsAbs(m.Source) {
		return nil, errRefused(m, err)
	}
	subpath, err := copywork.ParsePath(m.Subpath)
	if err != nil {
		return nil, err
	}
	whole, err := openWithoutLinks(path)
	if err != nil {
		return nil, err
	}
	defer whole.Close()
	info, err := whole.Stat()
	if err != nil {
		return nil, err
	}
	if err := c.guard.checkInode(path, info); err != nil {
		return nil, errRefused(m, err)
	}
	return openBelow(whole, subpath.Names())
}

func (c *container) errSubpathUnknown(m declared) error {
	remedy := "Start the container, or give it the volume with --mount rather than --volumes-from."
	if c.facts.Podman {
		remedy = "Upgrade to Podman 5.3. For a whole volume, it is enough to run `podman init` or start the container."
	}
	return boundary(m.path, "may be a subpath of its volume, and the engine does not say which").WithRemedy(remedy)
}

// errRefused explains the guard's refusal of a mount. If the guard could not decide, it returns the reason.
func errRefused(m declared, why error) error {
	if transient.Is(why) {
		return why
	}
	reason := "the engine names no path for it"
	if why != nil {
		reason = copywork.AsError(why).Message
	}
	return boundary(m.path, "is a mount that stays closed: "+reason).WithRemedy("Mount a volume or a folder of its own there.")
}
