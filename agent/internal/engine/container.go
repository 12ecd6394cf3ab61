package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"example.com/sluice/agent/internal/container"
)

// Container is the part of an engine's description of a container that the agent uses.
type Container struct {
	ID, Name string
	State    struct {
		// Pid is 0 unless it runs or is paused.
		Pid             int
		Status          string
		Running, Paused bool
		StartedAt       string
	}
	Config struct {
		User, WorkingDir string
		Labels           map[string]string
		// Annotations is Podman's.
		Annotations map[string]string
		// CreateCommand is the command line of the Podman that made the container, if it kept one.
		CreateCommand []string
		// Secrets, SystemdMode and Timezone are Podman's.
		Secrets     []struct{ Name string }
		SystemdMode bool
		Timezone    string
	}
	HostConfig struct {
		Runtime, UsernsMode  string
		ReadonlyRootfs, Init bool
		Tmpfs, Annotations   map[string]string
		Devices              []struct{ PathInContainer string }
		Binds, VolumesFrom   []string
		// IDMappings is Podman's, with each range as "guest:host:count".
		IDMappings struct{ UIDMap, GIDMap []string }
		// Mounts has Docker's --mount requests. They are kept whole, so that no option goes unseen.
		Mounts []map[string]any
	}
	// Mounts has only some of the mounts, and only some of their options. [Handle.Mounts] returns them all.
	Mounts []mountReply
	// OCIConfigPath names the [container.Spec] that Podman wrote for the last start. It is empty before the first.
	OCIConfigPath string
	// UseImageHosts and UseImageHostname say that Podman leaves those files of the image alone.
	UseImageHosts, UseImageHostname bool
	// Driver is the storage driver. Under containerd's image store, there is no GraphDriver.
	Driver      string
	GraphDriver struct {
		Data struct{ UpperDir, LowerDir string }
	}
	// OCIRuntime is the name or path of the runtime.
	OCIRuntime string

	// described has the mounts that this reply describes, each with a clean destination and all of its options.
	described []container.Mount
}

// RunState returns whether the container runs, and since when.
func (c *Container) RunState() container.State {
	return container.State{Pid: c.State.Pid, Paused: c.State.Paused, StartedAt: c.State.StartedAt}
}

// Inspect describes the container that has this id, name or prefix of an id.
func (c *Client) Inspect(ctx context.Context, ref string) (*Container, error) {
	facts, err := c.Facts(ctx)
	if err != nil {
		return nil, err
	}
	route := "/containers/" + url.PathEscape(ref) + "/json"
	if facts.Podman {
		route = libpod + route
	}
	found := &Container{}
	if err := c.call(ctx, http.MethodGet, route, nil, found); err != nil {
		return nil, err
	}
	found.normalize()
	return found, nil
}

// normalize hides the ways in which the engines differ.
func (c *Container) normalize() {
	c.Name = strings.TrimPrefix(c.Name, "/")
	c.OCIRuntime = cmp.Or(c.OCIRuntime, c.HostConfig.Runtime)
	if !c.State.Running && !c.State.Paused && c.State.Status != "stopping" {
		c.State.Pid = 0 // Podman has one for a container that is prepared but not started
	}
	c.described = c.describedMounts()
}

// Summary is a container in a listing.
type Summary struct {
	ID     string
	Names  []string
	Labels map[string]string
	// State is a word such as "running", "paused" or "exited".
	State string
}

// Name returns the container's own name, and not an alias that a linked container has for it.
func (s Summary) Name() string {
	for _, name := range s.Names {
		name = strings.TrimPrefix(name, "/")
		if !strings.Contains(name, "/") {
			return name
		}
	}
	return s.ID
}

// List returns the containers, running or not, that have a label with this key.
func (c *Client) List(ctx context.Context, key string) (list []Summary, err error) {
	filters, _ := json.Marshal(map[string][]string{"label": {key}}) // strings cannot fail
	query := url.Values{"all": {"1"}, "filters": {string(filters)}}
	err = c.call(ctx, http.MethodGet, "/containers/json?"+query.Encode(), nil, &list)
	return list, err
}
