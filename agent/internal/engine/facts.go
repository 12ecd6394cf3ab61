package engine

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
)

// These are the minor versions of API 1 whose reference this package was checked against. A client must name a
// version, and no single version works everywhere, because later engines drop the older versions.
const oldestAPI, newestAPI = 41, 57

// factsTTL limits how long an engine's restart between two calls can go unnoticed.
const factsTTL = time.Minute

// Facts is what holds for all the containers of an engine.
type Facts struct {
	Podman bool
	// Version is the product's, and API the minor version that is spoken.
	Version string
	API     int
	// DataRoot is where it keeps images, containers and volumes.
	DataRoot string
	// Remapped says that Docker runs with userns-remap.
	Remapped bool
	Rootless bool
	// UIDs and GIDs are the maps of rootless Podman's own user namespace.
	UIDs, GIDs guestfs.IDMap

	// runtimes has Docker's runtimes by name.
	runtimes map[string]runtime
	learned  time.Time
}

// runtime is a program that Docker starts containers with.
type runtime struct {
	Path        string
	RuntimeArgs []string
}

func (f *Facts) String() string {
	product := "Docker"
	if f.Podman {
		product = "Podman"
	}
	return fmt.Sprintf("%s %s, API 1.%d", product, copywork.Printable(f.Version), f.API)
}

// hidesSubpaths reports whether the engine can mount a part of a volume, but leaves that out of its replies.
// Podman 4.4 to 5.2 do.
func (f *Facts) hidesSubpaths() bool {
	var major, minor int
	if _, err := fmt.Sscanf(f.Version, "%d.%d", &major, &minor); err != nil {
		return f.Podman
	}
	return f.Podman && (major == 4 && minor >= 4 || major == 5 && minor <= 2)
}

// libpod starts the paths of Podman's own API, which tells more than Docker's.
const libpod = "/libpod"

func (f *Facts) route(path string) string {
	if strings.HasPrefix(path, libpod) {
		return "/v4.0.0" + path
	}
	return fmt.Sprintf("/v1.%d%s", f.API, path)
}

// Facts describes the engine.
func (c *Client) Facts(ctx context.Context) (*Facts, error) {
	if c.hung.Load() {
		if !c.probing.TryLock() {
			return nil, c.errHung()
		}
		defer c.probing.Unlock()
		if _, err := c.ping(ctx, container.SlowCall); err != nil {
			return nil, err
		}
	}
	if f := c.facts.Load(); f != nil && time.Since(f.learned) < factsTTL {
		return f, nil
	}
	f, err := c.ping(ctx, timeout)
	if err == nil && f.Podman {
		err = c.askPodman(ctx, f)
	} else if err == nil {
		err = c.askDocker(ctx, f)
	}
	if err != nil {
		return nil, err
	}
	c.facts.Store(f)
	return f, nil
}

func (c *Client) ping(ctx context.Context, limit time.Duration) (*Facts, error) {
	f := &Facts{learned: time.Now()}
	return f, c.do(ctx, limit, http.MethodGet, "/_ping", nil, func(resp *http.Response) error {
		c.hung.Store(false)
		f.Version = resp.Header.Get("Libpod-Api-Version")
		f.Podman = f.Version != ""
		version := resp.Header.Get("Api-Version")
		if _, err := fmt.Sscanf(version, "1.%d", &f.API); err != nil || f.API < oldestAPI {
			return copywork.Errorf(copywork.Unsupported,
				"the container engine at %s has API version %q, and the agent needs 1.%d or later", c.socket, version, oldestAPI).
				WithRemedy("Use Docker 20.10 or Podman 4.3, or a later one.")
		}
		f.API = min(f.API, newestAPI)
		return nil
	})
}

func (c *Client) askDocker(ctx context.Context, f *Facts) error {
	var info struct {
		ServerVersion, DockerRootDir string
		SecurityOptions              []string
		Runtimes                     map[string]runtime
	}
	err := c.exchange(ctx, http.MethodGet, f.route("/info"), nil, &info)
	f.Version = info.ServerVersion
	f.DataRoot = info.DockerRootDir
	f.runtimes = info.Runtimes
	f.Remapped = slices.Contains(info.SecurityOptions, "name=userns")
	f.Rootless = slices.Contains(info.SecurityOptions, "name=rootless")
	return err
}

type podmanRange struct {
	Guest uint32 `json:"container_id"`
	Host  uint32 `json:"host_id"`
	Count uint32 `json:"size"`
}

func (c *Client) askPodman(ctx context.Context, f *Facts) error {
	var info struct {
		Host struct {
			IDMappings struct{ UIDMap, GIDMap []podmanRange }
			Security   struct{ Rootless bool }
		}
		Store struct{ GraphRoot string }
	}
	err := c.exchange(ctx, http.MethodGet, f.route(libpod+"/info"), nil, &info)
	f.DataRoot = info.Store.GraphRoot
	f.Rootless = info.Host.Security.Rootless
	for _, r := range info.Host.IDMappings.UIDMap {
		f.UIDs = append(f.UIDs, guestfs.IDRange(r))
	}
	for _, r := range info.Host.IDMappings.GIDMap {
		f.GIDs = append(f.GIDs, guestfs.IDRange(r))
	}
	return err
}
