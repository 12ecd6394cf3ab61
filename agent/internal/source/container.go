package source

import (
	"context"
	"slices"

	"example.com/sluice/agent/internal/engine"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/transient"
)

// container is a sandbox that is being pinned, as the engine described it.
type container struct {
	*Sandbox
	docker *docker
	info   *engine.Container
	facts  *engine.Facts
	guard  *Guard
	// process is nil unless the container runs.
	process *process
	// ids is the view without its ReadOnly.
	ids guestfs.View
	// paths are those of the work for which the container is pinned.
	paths  []copywork.Path
	layers layers
	// placed has the mounts that were given a real path, whether or not they are entered.
	placed []declared
}

func (d *docker) pin(ctx context.Context, name string, info *engine.Container, paths []copywork.Path) (*Sandbox, error) {
	if err := checkRuntime(info); err != nil {
		return nil, err
	}
	facts, err := d.engine.Facts(ctx)
	if err != nil {
		return nil, err
	}
	guard, err := d.guardFor(facts)
	if err != nil {
		return nil, err
	}
	sandbox := &Sandbox{Listed: Listed{name, info.ID, "docker"}}
	c := &container{Sandbox: sandbox, docker: d, info: info, facts: facts, guard: guard, paths: paths, layers: layersOf(info)}
	if info.State.Pid != 0 {
		err = c.pinRunning(ctx)
	} else {
		err = c.pinStopped(ctx)
	}
	if err == nil && c.NoOwner == nil {
		c.Owner, c.NoOwner = c.user()
	}
	if err == nil && transient.Is(c.NoOwner) {
		err = c.NoOwner
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	c.container = c
	c.verify = c.unchanged
	return c.Sandbox, nil
}

// adoptRoot gives the root filesystem the container's view, if it may be served.
func (c *container) adoptRoot() error {
	info, err := c.Root.Stat()
	if err != nil {
		return err
	}
	c.Root.SetView(c.view(c.info.HostConfig.ReadonlyRootfs))
	return c.guard.checkInode(c.Name+":/", info)
}

func (c *container) view(readOnly bool) guestfs.View {
	return guestfs.View{ReadOnly: readOnly, UIDs: c.ids.UIDs, GIDs: c.ids.GIDs}
}

// unchanged lets work in volumes and bind mounts go on across a start or stop. A
// root filesystem or tmpfs that was reached through a process ends with it.
func (c *container) unchanged(ctx context.Context) error {
	now, err := c.docker.inspect(ctx, c.Incarnation)
	if err != nil || c.process == nil || c.process.alive() || !slices.ContainsFunc(c.paths, c.endsWithProcess) {
		return err
	}
	if now.State.Pid != 0 && now.State.StartedAt != c.info.State.StartedAt {
		return copywork.Errorf(copywork.SourceChanged, "the container %s was restarted while this work ran", c.Name).WithRemedy("Nothing was changed. Try again.")
	}
	return copywork.Errorf(copywork.NotRunning, "the container %s stopped while this work ran", c.Name).
		WithRemedy("Nothing was changed. Start it and try again, or use a volume or bind mount, which outlasts a stop.")
}

func (c *container) endsWithProcess(path copywork.Path) bool {
	inner := c.MountOf(path)
	return inner == nil || slices.ContainsFunc(c.placed, func(m declared) bool {
		return m.path == inner.Path && m.Type == engine.TypeTmpfs
	})
}
