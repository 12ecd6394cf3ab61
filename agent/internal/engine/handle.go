package engine

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/owner"
	"example.com/sluice/guestfs"
)

// Handle is the [container.Engine] of one container of Docker or Podman.
type Handle struct {
	client    *Client
	inspected *Container
	facts     *Facts
}

var _ container.Engine = (*Handle)(nil)

// Handle returns the handle of a container that Inspect has described. It does not contact the engine.
func (c *Client) Handle(inspected *Container, facts *Facts) *Handle {
	return &Handle{client: c, inspected: inspected, facts: facts}
}

// Info describes the container as it was when it was inspected.
func (h *Handle) Info() container.Info {
	c := h.inspected
	layers := c.GraphDriver.Data.UpperDir + ":" + c.GraphDriver.Data.LowerDir
	subpathRemedy := "Start the container, or give it the volume with --mount rather than --volumes-from."
	if h.facts.Podman {
		subpathRemedy = "Upgrade to Podman 5.3. For a whole volume, it is enough to run `podman init` or start the container."
	}
	annotations := c.HostConfig.Annotations
	if h.facts.Podman {
		annotations = c.Config.Annotations
	}
	// Docker has all of gVisor's flags only if it starts runsc itself, and not through a script.
	var runtimeFlags []string
	if runtime := h.facts.runtimes[c.OCIRuntime]; path.Base(runtime.Path) == "runsc" {
		runtimeFlags = append([]string{}, runtime.RuntimeArgs...)
	}
	return container.Info{
		ID:           c.ID,
		State:        c.RunState(),
		User:         c.Config.User,
		Workdir:      c.Config.WorkingDir,
		ReadOnlyRoot: c.HostConfig.ReadonlyRootfs,
		OverlayRoot:  strings.Contains(c.Driver, "overlay"),
		Layers:       strings.FieldsFunc(layers, func(r rune) bool { return r == ':' }),
		SpecPath:     c.OCIConfigPath,
		Runtime:      path.Base(c.OCIRuntime),
		RuntimeFlags: runtimeFlags,
		Annotations:  annotations,
		// Docker mounts a root filesystem only for a start and for its archive endpoints. Rootless Podman mounts it in
		// a namespace of its own.
		CanMountRoot:    h.facts.Podman && !h.facts.Rootless,
		KeepsOutputOpen: h.facts.Podman,
		SubpathRemedy:   subpathRemedy,
	}
}

// Mounts implements [container.Engine].
func (h *Handle) Mounts(ctx context.Context, spec *container.Spec) ([]container.Mount, error) {
	return h.client.allMounts(ctx, h.inspected, spec)
}

// Volume implements [container.Engine].
func (h *Handle) Volume(ctx context.Context, name string) (*container.Volume, error) {
	volume := &container.Volume{}
	err := h.client.call(ctx, http.MethodGet, "/volumes/"+url.PathEscape(name), nil, volume)
	return volume, err
}

// PlannedIDs implements [container.Engine].
func (h *Handle) PlannedIDs() (guestfs.View, error) {
	switch config := &h.inspected.HostConfig; {
	case h.facts.Podman:
		uids, uidErr := owner.ParseIDMap(config.IDMappings.UIDMap, "%d:%d:%d")
		gids, gidErr := owner.ParseIDMap(config.IDMappings.GIDMap, "%d:%d:%d")
		view := guestfs.View{UIDs: owner.Nest(uids, h.facts.UIDs), GIDs: owner.Nest(gids, h.facts.GIDs)}
		return view, errors.Join(uidErr, gidErr)
	case h.facts.Rootless:
		return guestfs.View{}, errors.New("rootless Docker does not report how it maps user ids")
	case h.facts.Remapped && config.UsernsMode != "host":
		return owner.RemappedIDs("/", h.facts.DataRoot)
	}
	return guestfs.View{}, nil
}

// MountRoot implements [container.Engine], for Podman only. Podman counts these mounts, so each needs one Unmount.
func (h *Handle) MountRoot(ctx context.Context) (container.RootMount, error) {
	route := libpod + "/containers/" + h.inspected.ID
	var dir string
	if err := h.client.call(ctx, http.MethodPost, route+"/mount", nil, &dir); err != nil {
		return container.RootMount{}, err
	}
	unmount := func() {
		// If this fails, Podman still removes the mount together with the container.
		_ = h.client.call(context.WithoutCancel(ctx), http.MethodPost, route+"/unmount", nil, nil)
	}
	pid, err := h.client.listenerPID(ctx)
	if err != nil {
		unmount()
		return container.RootMount{}, err
	}
	return container.RootMount{Path: strings.Trim(dir, `"`), EnginePid: pid, Unmount: unmount}, nil
}

// CreateExec implements [container.Engine].
func (h *Handle) CreateExec(ctx context.Context, spec container.ExecSpec) (container.Exec, error) {
	return h.client.CreateExec(ctx, h.inspected.ID, spec)
}

// ReopenExec implements [container.Engine].
func (h *Handle) ReopenExec(id string, created time.Time) container.Exec {
	return &reopenedExec{
		exec:        exec{client: h.client, id: id, podman: h.facts.Podman},
		containerID: h.inspected.ID,
		created:     created,
	}
}
