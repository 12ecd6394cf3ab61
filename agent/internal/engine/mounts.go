package engine

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"example.com/sluice/agent/internal/container"
)

// mountReply is an entry of Mounts in the engine's description of a container.
type mountReply struct {
	Type, Source, Destination string
	RW                        bool
	Name, Subpath             string
	Options                   []string
	// Mode has the options of -v, separated by commas.
	Mode string
}

func cleanDestination(destination string) string { return path.Clean("/" + destination) }

func splitOptions(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

// describedMounts gathers the mounts and their options, which the engines spread over several fields.
func (c *Container) describedMounts() []container.Mount {
	// A tmpfs goes first, because Docker prefers it to a volume that it lists at the same path.
	var replies []mountReply
	for _, destination := range slices.Sorted(maps.Keys(c.HostConfig.Tmpfs)) {
		options := splitOptions(c.HostConfig.Tmpfs[destination])
		writable := !slices.Contains(options, "ro")
		tmpfs := mountReply{Type: container.TypeTmpfs, Destination: destination, RW: writable, Options: options}
		replies = append(replies, tmpfs)
	}
	replies = append(replies, c.Mounts...)

	var mounts []container.Mount
	for _, reply := range replies {
		m := container.Mount{
			Type:        reply.Type,
			Source:      reply.Source,
			Destination: cleanDestination(reply.Destination),
			RW:          reply.RW,
			Name:        reply.Name,
			Subpath:     reply.Subpath,
			Options:     slices.Concat(reply.Options, splitOptions(reply.Mode)),
		}
		for _, request := range c.HostConfig.Mounts {
			if target, _ := request["Target"].(string); cleanDestination(target) == m.Destination {
				addRequest(&m, "", request)
			}
		}
		mounts = addMount(mounts, m)
	}
	return mounts
}

// addRequest takes the options from one of Docker's --mount requests, or from a group of fields in one.
func addRequest(m *container.Mount, group string, fields map[string]any) {
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		name := group + key
		value := fields[key]
		inner, isGroup := value.(map[string]any)
		switch {
		case value == nil || value == false || value == "" || value == 0.0:
		case name == "Type" || name == "Source" || name == "Target":
		case name == "VolumeOptions.Subpath":
			m.Subpath, _ = value.(string)
		case isGroup && group == "":
			addRequest(m, name+".", inner)
		default:
			m.Options = append(m.Options, name)
		}
	}
}

// addMount keeps the first of the mounts that have one destination.
func addMount(mounts []container.Mount, m container.Mount) []container.Mount {
	m.Destination = cleanDestination(m.Destination)
	if slices.ContainsFunc(mounts, func(other container.Mount) bool { return other.Destination == m.Destination }) {
		return mounts
	}
	return append(mounts, m)
}

// allMounts returns the mounts that a container has, or may have at its next start. spec is the file at
// the container's OCIConfigPath, or nil.
func (c *Client) allMounts(ctx context.Context, inspected *Container, spec *container.Spec) ([]container.Mount, error) {
	facts, err := c.Facts(ctx)
	if err != nil {
		return nil, err
	}
	mounts := slices.Clone(inspected.described)
	if facts.hidesSubpaths() {
		inspected.markHiddenSubpaths(mounts, spec)
	}
	if !facts.Podman && facts.API >= subpathAPI {
		if err := c.inheritSubpaths(ctx, inspected, mounts, maxDonorDepth); err != nil {
			return nil, err
		}
	}
	if facts.Podman && spec == nil && inspected.State.Pid == 0 {
		destinations, err := c.requestedDestinations(ctx, inspected.ID)
		if err != nil {
			return nil, err
		}
		for _, destination := range destinations {
			mounts = addMount(mounts, container.Mount{Type: container.TypeUndescribed, Destination: destination})
		}
	}
	for _, m := range inspected.impliedMounts(facts.Podman, spec) {
		mounts = addMount(mounts, m)
	}
	return mounts, nil
}

// requestedDestinations asks Podman's listing for the path of every mount that a container was given.
// Before the first start, that is the only place where a bind mount with the option O shows.
func (c *Client) requestedDestinations(ctx context.Context, id string) ([]string, error) {
	filters, _ := json.Marshal(map[string][]string{"id": {id}}) // strings cannot fail
	query := url.Values{"all": {"1"}, "filters": {string(filters)}}
	var list []struct{ Mounts []string }
	err := c.call(ctx, http.MethodGet, libpod+"/containers/json?"+query.Encode(), nil, &list)
	if err != nil || len(list) == 0 {
		return nil, err
	}
	return list[0].Mounts, nil
}

// markHiddenSubpaths marks the volumes of which Podman 4.4 to 5.2 may mount only a part. In those versions a
// subpath comes from `kube play` or from Podman's own API, and never from `create`, `run` or Docker's API.
func (c *Container) markHiddenSubpaths(mounts []container.Mount, spec *container.Spec) {
	command := c.Config.CreateCommand
	if len(command) > 0 && !slices.Contains(command, "kube") && !slices.Contains(command, "clone") {
		return
	}
	for i, m := range mounts {
		mounts[i].SubpathUnknown = m.Type == container.TypeVolume && !mountsWhole(spec, m)
	}
}

func mountsWhole(spec *container.Spec, volume container.Mount) bool {
	if spec == nil {
		return false
	}
	for _, m := range spec.Mounts {
		if cleanDestination(m.Destination) == volume.Destination {
			return m.Source == volume.Source
		}
	}
	return false
}

const (
	// subpathAPI is the minor version of the API from which Docker mounts parts of volumes.
	subpathAPI = 45
	// maxDonorDepth bounds a chain of containers that take their volumes from one another.
	maxDonorDepth = 4
)

// inheritSubpaths completes the volumes that came by --volumes-from. Docker mounts the same part of such a
// volume as in the donor, but tells of the subpath only there.
func (c *Client) inheritSubpaths(ctx context.Context, inspected *Container, mounts []container.Mount, depth int) error {
	var offered []container.Mount
	donorLost := false
	for _, from := range inspected.HostConfig.VolumesFrom {
		name, _, _ := strings.Cut(from, ":")
		donor, err := c.Inspect(ctx, name)
		if depth == 0 || container.RefusedWith(err, http.StatusNotFound) {
			donorLost = true
			continue
		}
		if err != nil {
			return err
		}
		if err := c.inheritSubpaths(ctx, donor, donor.described, depth-1); err != nil {
			return err
		}
		offered = append(offered, donor.described...)
	}
	for i, m := range mounts {
		if m.Type != container.TypeVolume || inspected.requested(m.Destination) {
			continue
		}
		mounts[i].SubpathUnknown = donorLost
		for _, other := range offered {
			if other.Name == m.Name && other.Destination == m.Destination {
				mounts[i].Subpath = other.Subpath
				mounts[i].SubpathUnknown = other.SubpathUnknown
			}
		}
	}
	return nil
}

// requested reports whether Docker was asked for a mount at destination by -v or --mount.
func (c *Container) requested(destination string) bool {
	for _, request := range c.HostConfig.Mounts {
		if target, _ := request["Target"].(string); cleanDestination(target) == destination {
			return true
		}
	}
	for _, bind := range c.HostConfig.Binds {
		if parts := strings.Split(bind, ":"); len(parts) > 1 && cleanDestination(parts[1]) == destination {
			return true
		}
	}
	return false
}
