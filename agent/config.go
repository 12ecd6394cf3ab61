package agent

import (
	"cmp"
	"path/filepath"
	"time"

	"example.com/sluice/agent/internal/source"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/tree"
)

// Config is agent.toml. A setting that is zero takes its default.
type Config struct {
	// StateDir holds the identity and the queue.
	StateDir string   `toml:"state_dir"`
	Sources  []Source `toml:"source"`
	// Hub is the host and port of the hub's link. The default is the address in the join token.
	Hub string `toml:"hub"`
	// TokenFile holds a join token. Unless Reenroll is set, it is read only while the host has no identity.
	TokenFile string `toml:"token_file"`
	// Reenroll makes a host that the hub has removed enroll again, with the token that is in TokenFile by then.
	Reenroll bool `toml:"reenroll"`
	// Name is the provider name to ask for when enrolling. The default is the host name.
	Name string `toml:"name"`
	// MetricsListen is where Prometheus metrics are served, over plain HTTP. By default they are not served.
	MetricsListen string `toml:"metrics_listen"`
	// Slots is how many works on files run at once. The default is 32.
	Slots int `toml:"slots"`
	// Room is how many works may be open at once. The default is 4096.
	Room int `toml:"room"`
	// NoProgress is how long a connection to the hub may stall. The default is 60 seconds.
	NoProgress Duration `toml:"no_progress"`
	// MaxOutputBytes is how much of each stream of a command is kept. The default is 64 MiB.
	MaxOutputBytes Size `toml:"max_output_bytes"`
	// CacheDir holds the bundles that the host has fetched. The default is the folder "cache" in StateDir.
	CacheDir string `toml:"cache_dir"`
	// CacheBytes bounds that cache, and 0 turns it off. If it is nil, the bound is 10 GiB or a tenth of the cache's
	// filesystem, whichever is less.
	CacheBytes *Size `toml:"cache_bytes"`

	Limits   Limits        `toml:"limits"`
	Live     LiveLimits    `toml:"live"`
	Commands CommandLimits `toml:"commands"`

	path string // the file that this config was read from
}

// Source says where to find sandboxes.
type Source struct {
	// Type is "dir", "single", "docker" or "cri". With "dir", each folder in Path is a sandbox. With "single", Path is one
	// sandbox called Name. With "docker", each container that has Label at the Docker or Podman on Socket is one. With
	// "cri", so is each container of a pod that has Label, at the Kubernetes node's runtime on Socket.
	Type   string `toml:"type"`
	Path   string `toml:"path"`
	Name   string `toml:"name"`
	Socket string `toml:"socket"`
	// Label is "key=value", or a key that may have any value.
	Label string `toml:"label"`
	// Mounts lists the guest's mounts that may be entered.
	Mounts []string `toml:"mounts"`
	// Exec allows commands in the containers.
	Exec bool `toml:"exec"`
	// ExecAnyUser lets a command run as any user of its container, root included.
	ExecAnyUser bool `toml:"exec_any_user"`
	// Namespaces, unless empty, limits the pods to those in these namespaces.
	Namespaces []string `toml:"namespaces"`
	// KubeletDir is where the kubelet keeps the pods' volumes. The default is /var/lib/kubelet.
	KubeletDir string `toml:"kubelet_dir"`
}

type (
	// Limits bounds one copy.
	Limits = tree.Limits
	// Duration is a [time.Duration] that a config file writes as "60s".
	Duration = config.Duration
	// Size is a count of bytes that a config file may write as "64MiB".
	Size = config.Size
)

// LoadConfig reads the file at path and checks it against this host.
func LoadConfig(path string) (Config, error) {
	cfg := Config{path: path}
	if err := config.Load(path, &cfg); err != nil {
		return cfg, err
	}
	_, _, err := cfg.prepare()
	return cfg, err
}

// Check returns what would keep an agent from starting with this config, or from reloading it. It looks at the host's
// folders, but contacts neither the hub nor a container engine.
func (c Config) Check() error {
	_, err := c.checked()
	return err
}

// checked returns the config with its defaults, if it passes Check.
func (c Config) checked() (Config, error) {
	c, _, err := c.prepare()
	if err != nil {
		return c, err
	}
	return c, c.checkStart()
}

// prepare fills in the defaults and opens the sources.
func (c Config) prepare() (Config, *source.Set, error) {
	c, err := c.withDefaults()
	if err != nil {
		return c, nil, err
	}
	sources, err := c.openSources()
	return c, sources, err
}

// withDefaults fills in the defaults, and returns the first fault of the limits and paths. It does not look into the
// sources.
func (c Config) withDefaults() (_ Config, err error) {
	c.Slots = cmp.Or(c.Slots, 32)
	c.Room = cmp.Or(c.Room, 4096)
	c.NoProgress = cmp.Or(c.NoProgress, Duration(time.Minute))
	c.MaxOutputBytes = cmp.Or(c.MaxOutputBytes, 64<<20)
	switch {
	case !filepath.IsAbs(c.StateDir):
		err = config.Invalid("state_dir", "an absolute path is needed, not %q", c.StateDir)
	case len(c.Sources) == 0:
		err = config.Invalid("[[source]]", "at least one is needed")
	case c.Hub != "" && !config.IsAddress(c.Hub):
		err = config.Invalid("hub", "%q is not a host and port, such as hub.example.com:7444", c.Hub)
	case c.Slots < 0 || c.Room < 0:
		err = config.Invalid("slots and room", "they cannot be negative")
	default:
		c.Limits, err = c.Limits.WithDefaults()
	}
	if err == nil {
		err = c.checkCache()
	}
	if err == nil {
		c.Live, err = c.Live.withDefaults()
	}
	if err == nil {
		c.Commands, err = c.Commands.withDefaults(c.Slots)
	}
	return c, err
}
