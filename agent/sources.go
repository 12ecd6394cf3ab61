package agent

import (
	"path/filepath"
	"slices"
	"strings"

	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

// sourceKeys lists the settings that each type of source takes.
var sourceKeys = map[string][]string{
	"dir":    {"path"},
	"single": {"name", "path"},
	"docker": {"socket", "label", "mounts", "exec", "exec_any_user"},
}

func (c Config) openSources() (*source.Set, error) {
	var sockets []string
	for _, s := range c.Sources {
		if err := s.checkKeys(); err != nil {
			return nil, err
		}
		if s.Type == "docker" {
			if slices.Contains(sockets, s.Socket) {
				return nil, config.Invalid("source.socket", "two sources have %q", s.Socket)
			}
			sockets = append(sockets, s.Socket)
		}
	}
	guard := source.NewGuard(c.StateDir, c.path, c.TokenFile).WithSockets(sockets)
	if err := guard.Err(); err != nil {
		return nil, err
	}
	set := source.NewSet(guard)
	for _, s := range c.Sources {
		if err := s.addTo(set); err != nil {
			return nil, err
		}
	}
	return set, nil
}

func (s Source) checkKeys() error {
	takes, known := sourceKeys[s.Type]
	if !known {
		return config.Invalid("source.type", `it is "dir", "single" or "docker" (for Podman too), not %q`, s.Type)
	}
	given := map[string]bool{
		"path":          s.Path != "",
		"name":          s.Name != "",
		"socket":        s.Socket != "",
		"label":         s.Label != "",
		"mounts":        len(s.Mounts) > 0,
		"exec":          s.Exec,
		"exec_any_user": s.ExecAnyUser,
	}
	for key, set := range given {
		if set && !slices.Contains(takes, key) {
			return config.Invalid("source."+key, "a source of type %q takes only %s", s.Type, strings.Join(takes, ", "))
		}
	}
	switch {
	case s.Type == "docker" && !filepath.IsAbs(s.Socket):
		return config.Invalid("source.socket",
			"an absolute path is needed, such as /run/docker.sock or /run/podman/podman.sock, not %q", s.Socket)
	case s.ExecAnyUser && !s.Exec:
		return config.Invalid("source.exec_any_user", "it needs exec = true")
	case s.Type != "docker" && !filepath.IsAbs(s.Path):
		return config.Invalid("source.path", "an absolute path is needed, not %q", s.Path)
	case s.Type == "single" && copywork.CheckLabel("name", s.Name) != nil:
		return config.Invalid("source.name", "the sandbox needs a name of letters, digits, '_', '.' and '-', not %q", s.Name)
	}
	return nil
}

func (s Source) addTo(set *source.Set) error {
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
	docker := source.Docker{Socket: s.Socket, Label: s.Label, Exec: s.Exec, ExecAnyUser: s.ExecAnyUser}
	for _, text := range s.Mounts {
		path, err := parseMount(text)
		if err != nil {
			return err
		}
		docker.Mounts = append(docker.Mounts, path)
	}
	set.AddDocker(docker)
	return nil
}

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
