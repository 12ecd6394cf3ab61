package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
)

// Container is what the agent needs to know of one.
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
		Tmpfs                map[string]string
		Devices              []struct{ PathInContainer string }
		Binds, VolumesFrom   []string
		// IDMappings is Podman's, with each range as "guest:host:count".
		IDMappings struct{ UIDMap, GIDMap []string }
		// Mounts has Docker's --mount requests. They are kept whole, so that no option goes unseen.
		Mounts []map[string]any
	}
	// Mounts has the mounts that the engine describes, with clean destinations. [Client.AllMounts] adds the rest.
	Mounts []Mount
	// OCIConfigPath names the [Spec] that Podman wrote for the last start. It is empty before the first.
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
	c.Name, c.OCIRuntime = strings.TrimPrefix(c.Name, "/"), cmp.Or(c.OCIRuntime, c.HostConfig.Runtime)
	if !c.State.Running && !c.State.Paused && c.State.Status != "stopping" {
		c.State.Pid = 0 // Podman has one for a container that is prepared but not started
	}
	c.normalizeMounts()
}

// Summary is a container in a listing.
type Summary struct {
	ID     string
	Names  []string
	Labels map[string]string
}

// Name leaves out the names that other containers have for this one.
func (s Summary) Name() string {
	for _, name := range s.Names {
		if name = strings.TrimPrefix(name, "/"); !strings.Contains(name, "/") {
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

// Volume says how a volume is kept.
type Volume struct {
	Driver  string
	Options map[string]string
}

// Volume describes the volume name.
func (c *Client) Volume(ctx context.Context, name string) (*Volume, error) {
	v := &Volume{}
	return v, c.call(ctx, http.MethodGet, "/volumes/"+url.PathEscape(name), nil, v)
}

// MountRoot has Podman mount a container's root filesystem, and returns where. Podman
// counts these mounts, and takes them away when it removes the container.
func (c *Client) MountRoot(ctx context.Context, id string) (string, error) {
	var dir string
	err := c.call(ctx, http.MethodPost, libpod+"/containers/"+id+"/mount", nil, &dir)
	return strings.Trim(dir, `"`), err
}

// UnmountRoot undoes one MountRoot.
func (c *Client) UnmountRoot(ctx context.Context, id string) error {
	return c.call(ctx, http.MethodPost, libpod+"/containers/"+id+"/unmount", nil, nil)
}
