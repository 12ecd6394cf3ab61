package pin

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/guard"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/transient"
)

// checkedVolume describes the volume of m, or returns nil if m is not a volume. A volume's options can make it a
// bind mount of any directory, so checkedVolume fails if the guard refuses that directory.
func (c *Container) checkedVolume(ctx context.Context, m declaredMount) (*container.Volume, error) {
	if m.Type != container.TypeVolume {
		return nil, nil
	}
	volume, err := c.req.Engine.Volume(ctx, m.Name)
	if err != nil {
		return nil, err
	}
	device := volume.Options["device"]
	isBind := strings.Contains(volume.Options["o"]+volume.Options["type"], "bind")
	if isBind && filepath.IsAbs(device) {
		if _, err := c.req.Guard.Check(device); err != nil {
			return nil, errGuarded(m, err)
		}
	}
	return volume, nil
}

// openHostSide opens the host's directory of m, if the guard allows it. hostPath is m.Source, cleaned or resolved.
func (c *Container) openHostSide(m declaredMount, hostPath string) (*guestfs.Dir, error) {
	refusal := errors.Join(guard.CheckNames(m.Source), c.req.Guard.CheckResolved(hostPath))
	if refusal != nil || !filepath.IsAbs(m.Source) {
		return nil, errGuarded(m, refusal)
	}
	for _, origin := range m.Origins {
		if _, err := c.req.Guard.Check(origin); err != nil {
			return nil, errGuarded(m, err)
		}
	}
	subpath, err := copywork.ParsePath(m.Subpath)
	if err != nil {
		return nil, err
	}
	whole, err := guard.OpenWithoutLinks(hostPath)
	if err != nil {
		return nil, err
	}
	defer whole.Close()
	info, err := whole.Stat()
	if err != nil {
		return nil, err
	}
	if err := c.req.Guard.CheckInode(hostPath, info); err != nil {
		return nil, errGuarded(m, err)
	}
	return openBelow(whole, subpath.Names())
}

func (c *Container) errSubpathUnknown(m declaredMount) error {
	return errBoundary(m.path, "may be a subpath of its volume, and the engine does not say which").
		WithRemedy(c.req.Info.SubpathRemedy)
}

// errGuarded explains why the guard keeps a mount closed. why is nil if the mount has no absolute path on the host.
// A transient error means that the guard could not decide, and is returned as it is.
func errGuarded(m declaredMount, why error) error {
	if transient.Is(why) {
		return why
	}
	reason := "the engine names no path for it"
	if why != nil {
		reason = copywork.AsError(why).Message
	}
	return errBoundary(m.path, "is a mount that stays closed: "+reason).
		WithRemedy("Mount a volume or a folder of its own there.")
}
