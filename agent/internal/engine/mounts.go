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
)

// The types of a [Mount] that have a meaning here. An engine may name others.
const (
	TypeVolume = "volume"
	TypeBind   = "bind"
	TypeTmpfs  = "tmpfs"
	// TypeProvided is a file or directory that the engine supplies itself, such as /etc/hosts.
	TypeProvided = "provided"
	// TypeUndescribed is a mount of which the engine tells only the destination.
	TypeUndescribed = "undescribed"
)

// Mount is one mount of a container.
type Mount struct {
	Type, Source, Destination string
	RW                        bool
	// Name is a volume's, and Subpath the part of it that is mounted.
	Name, Subpath string
	// Options has every option as "name" or "name=value", wherever the engine lists it.
	// A field of Docker's --mount request has a name such as "BindOptions.NonRecursive".
	Options []string
	// Mode has the options of -v as the engine gave them. Options includes them.
	Mode string

	// Implied says that the engine adds this mount without being asked for it by its path.
	Implied bool `json:"-"`
	// SubpathUnknown says that only a part of the volume may be mounted, and that the engine does not tell.
	SubpathUnknown bool `json:"-"`
}

// Spec is a part of the OCI runtime's config.json, which has every mount of one start.
type Spec struct {
	Mounts []struct{ Destination, Type, Source string }
}

func cleanDestination(destination string) string { return path.Clean("/" + destination) }

func splitOptions(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

// normalizeMounts gathers what the engines spread over several fields.
func (c *Container) normalizeMounts() {
	// A tmpfs goes first, because Docker prefers it to a volume that it lists at the same path.
	var mounts []Mount
	for _, destination := range slices.Sorted(maps.Keys(c.HostConfig.Tmpfs)) {
		options := splitOptions(c.HostConfig.Tmpfs[destination])
		writable := !slices.Contains(options, "ro")
		mounts = append(mounts, Mount{Type: TypeTmpfs, Destination: destination, RW: writable, Options: options})
	}
	mounts = append(mounts, c.Mounts...)
	c.Mounts = nil
	for _, m := range mounts {
		m.Destination = cleanDestination(m.Destination)
		m.Options = append(m.Options, splitOptions(m.Mode)...)
		for _, request := range c.HostConfig.Mounts {
			if target, _ := request["Target"].(string); cleanDestination(target) == m.Destination {
				m.addRequest("", request)
			}
		}
		c.Mounts = addMount(c.Mounts, m)
	}
}

// addRequest takes the options from one of Docker's --mount requests, or from a group of fields in one.
func (m *Mount) addRequest(group string, fields map[string]any) {
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		name, value := group+key, fields[key]
		inner, isGroup := value.(map[string]any)
		switch {
		case value == nil || value == false || value == "" || value == 0.0:
		case name == "Type" || name == "Source" || name == "Target":
		case name == "VolumeOptions.Subpath":
			m.Subpath, _ = value.(string)
		case isGroup && group == "":
			m.addRequest(name+".", inner)
		default:
			m.Options = append(m.Options, name)
		}
	}
}

// addMount keeps the first of the mounts that have one destination.
func addMount(mounts []Mount, m Mount) []Mount {
	m.Destination = cleanDestination(m.Destination)
	if slices.ContainsFunc(mounts, func(other Mount) bool { return other.Destination == m.Destination }) {
		return mounts
	}
	return append(mounts, m)
}

// AllMounts returns the mounts that a container has, or may have at its next start. spec is the file at
// the container's OCIConfigPath, or nil.
func (c *Client) AllMounts(ctx context.Context, container *Container, spec *Spec) ([]Mount, error) {
	facts, err := c.Facts(ctx)
	if err != nil {
		return nil, err
	}
	mounts := slices.Clone(container.Mounts)
	if facts.hidesSubpaths() {
		container.markHiddenSubpaths(mounts, spec)
	}
	if !facts.Podman && facts.API >= subpathAPI {
		if err := c.inheritSubpaths(ctx, container, mounts, maxDonorDepth); err != nil {
			return nil, err
		}
	}
	if facts.Podman && spec == nil && container.State.Pid == 0 {
		destinations, err := c.requestedDestinations(ctx, container.ID)
		if err != nil {
			return nil, err
		}
		for _, destination := range destinations {
			mounts = addMount(mounts, Mount{Type: TypeUndescribed, Destination: destination})
		}
	}
	for _, m := range container.impliedMounts(facts.Podman, spec) {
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
func (c *Container) markHiddenSubpaths(mounts []Mount, spec *Spec) {
	command := c.Config.CreateCommand
	if len(command) > 0 && !slices.Contains(command, "kube") && !slices.Contains(command, "clone") {
		return
	}
	for i, m := range mounts {
		mounts[i].SubpathUnknown = m.Type == TypeVolume && !spec.mountsWhole(m)
	}
}

func (s *Spec) mountsWhole(volume Mount) bool {
	if s == nil {
		return false
	}
	for _, m := range s.Mounts {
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
func (c *Client) inheritSubpaths(ctx context.Context, container *Container, mounts []Mount, depth int) error {
	var offered []Mount
	donorLost := false
	for _, from := range container.HostConfig.VolumesFrom {
		name, _, _ := strings.Cut(from, ":")
		donor, err := c.Inspect(ctx, name)
		if depth == 0 || Refused(err, http.StatusNotFound) {
			donorLost = true
			continue
		}
		if err != nil {
			return err
		}
		if err := c.inheritSubpaths(ctx, donor, donor.Mounts, depth-1); err != nil {
			return err
		}
		offered = append(offered, donor.Mounts...)
	}
	for i, m := range mounts {
		if m.Type != TypeVolume || container.requested(m.Destination) {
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
