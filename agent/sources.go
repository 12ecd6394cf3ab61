package agent

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"example.com/sluice/agent/internal/guard"
	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

// sourceKeys lists the settings that each type of source takes.
var sourceKeys = map[string][]string{
	"dir":    {"path"},
	"single": {"name", "path"},
	"docker": {"socket", "label", "mounts", "exec", "exec_any_user"},
	"cri":    {"socket", "label", "namespaces", "mounts", "exec", "exec_any_user", "kubelet_dir"},
}

func (s Source) servesContainers() bool { return s.Type == "docker" || s.Type == "cri" }

func (c Config) openSources() (*source.Set, error) { return c.fillSet(source.NewSet) }

// reopenSources is openSources for an agent that has served the set earlier until now.
func (c Config) reopenSources(earlier *source.Set) (*source.Set, error) {
	return c.fillSet(earlier.Successor)
}

// fillSet checks the sources, and adds them to the set that newSet makes.
func (c Config) fillSet(newSet func(*guard.Guard) *source.Set) (*source.Set, error) {
	var sockets []string
	for _, s := range c.Sources {
		if err := s.checkKeys(); err != nil {
			return nil, err
		}
		if s.servesContainers() {
			if slices.Contains(sockets, s.Socket) {
				return nil, config.Invalid("source.socket", "two sources have %q", s.Socket)
			}
			sockets = append(sockets, s.Socket)
		}
	}
	hostGuard := source.NewGuard(c.StateDir, c.CacheDir, c.path, c.TokenFile).WithSockets(sockets)
	if err := hostGuard.Err(); err != nil {
		return nil, err
	}
	set := newSet(hostGuard)
	for _, s := range c.Sources {
		if err := s.addTo(set, c.StateDir); err != nil {
			return nil, err
		}
	}
	return set, nil
}

func (s Source) checkKeys() error {
	takes, known := sourceKeys[s.Type]
	if !known {
		return config.Invalid(
			"source.type",
			`it is "dir", "single", "docker" (for Podman too) or "cri" (for Kubernetes), not %q`,
			s.Type,
		)
	}
	given := map[string]bool{
		"path":          s.Path != "",
		"name":          s.Name != "",
		"socket":        s.Socket != "",
		"label":         s.Label != "",
		"mounts":        len(s.Mounts) > 0,
		"exec":          s.Exec,
		"exec_any_user": s.ExecAnyUser,
		"namespaces":    len(s.Namespaces) > 0,
		"kubelet_dir":   s.KubeletDir != "",
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if given[key] && !slices.Contains(takes, key) {
			return config.Invalid("source."+key, "a source of type %q takes only %s", s.Type, strings.Join(takes, ", "))
		}
	}
	switch {
	case s.Type == "docker" && !filepath.IsAbs(s.Socket):
		return config.Invalid("source.socket",
			"an absolute path is needed, such as /run/docker.sock or /run/podman/podman.sock, not %q", s.Socket)
	case s.Type == "cri" && !filepath.IsAbs(s.Socket):
		return config.Invalid("source.socket",
			"an absolute path is needed, such as /run/containerd/containerd.sock, not %q", s.Socket)
	case s.KubeletDir != "" && !filepath.IsAbs(s.KubeletDir):
		return config.Invalid("source.kubelet_dir", "an absolute path is needed, not %q", s.KubeletDir)
	case s.ExecAnyUser && !s.Exec:
		return config.Invalid("source.exec_any_user", "it needs exec = true")
	case !s.servesContainers() && !filepath.IsAbs(s.Path):
		return config.Invalid("source.path", "an absolute path is needed, not %q", s.Path)
	case s.Type == "single" && copywork.CheckLabel("name", s.Name) != nil:
		return config.Invalid("source.name", "the sandbox needs a name of letters, digits, '_', '.' and '-', not %q", s.Name)
	}
	return nil
}

func (s Source) addTo(set *source.Set, stateDir string) error {
	switch s.Type {
	case "dir":
		return set.AddDir(s.Path)
	case "single":
		return set.AddSingle(s.Name, s.Path)
	}
	// Without a label, every container of the host would be served.
	key, _, _ := strings.Cut(s.Label, "=")
	if key == "" || strings.TrimSpace(key) != key || strings.TrimSpace(s.Label) != s.Label {
		return config.Invalid("source.label",
			`a key or key=value without spaces around it is needed, such as "sluice=on", not %q`, s.Label)
	}
	containers := source.Containers{Socket: s.Socket, Label: s.Label, Exec: s.Exec, ExecAnyUser: s.ExecAnyUser}
	for _, text := range s.Mounts {
		path, err := parseMount(text)
		if err != nil {
			return err
		}
		containers.Mounts = append(containers.Mounts, path)
	}
	if s.Type == "docker" {
		set.AddDocker(containers)
		return nil
	}
	for _, namespace := range s.Namespaces {
		if !namespaceName.MatchString(namespace) {
			return config.Invalid("source.namespaces", "%q is not the name of a namespace", namespace)
		}
	}
	set.AddPods(source.Pods{
		Containers: containers,
		Namespaces: s.Namespaces,
		KubeletDir: filepath.Clean(cmp.Or(s.KubeletDir, "/var/lib/kubelet")),
		// Each runtime has a folder of its own. The shim would misread the "%" of an escaped path, so its name is a hash.
		CommandsDir: filepath.Join(stateDir, "commands", fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(s.Socket)))),
	})
	return nil
}

var namespaceName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`)

func parseMount(text string) (copywork.Path, error) {
	path, err := copywork.ParsePath(text)
	switch {
	case err != nil || !strings.HasPrefix(text, "/"):
		return path, config.Invalid("source.mounts", `%q is not an absolute path in the guest, without ".."`, text)
	case path.IsRoot():
		return path, config.Invalid("source.mounts",
			"%q is the root filesystem, which needs no entry; list each mount by its own path", text)
	case source.InKernelMount(path):
		return path, config.Invalid("source.mounts", "%q is in %s, which are never entered", text,
			strings.Join(source.KernelMounts, ", "))
	}
	return path, nil
}
