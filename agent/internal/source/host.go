package source

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"example.com/sluice/internal/transient"
)

// host is the directory that stands for "/" in a survey. The paths that its
// methods take and return are as that host sees them.
type host string

// read fails only with a transient error. A file that is missing or closed to the agent names nothing.
func (h host) read(path string) ([]byte, error) {
	data, err := os.ReadFile(filepath.Join(string(h), path))
	return data, ifTransient(err)
}

// children fails only with a transient error.
func (h host) children(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(filepath.Join(string(h), dir))
	for _, entry := range entries {
		paths = append(paths, filepath.Join(dir, entry.Name()))
	}
	return paths, ifTransient(err)
}

func ifTransient(err error) error {
	if transient.Is(err) {
		return err
	}
	return nil
}

// homes lists the homes of people, and of the agent's own user. A service
// account's "home" is often just its data, and may be served.
func (h host) homes() ([]string, error) {
	const firstUser, nobody = 1000, 65534
	homes, listErr := h.children("/home")
	homes = append(homes, "/root", os.Getenv("HOME"))
	passwd, readErr := h.read("/etc/passwd")
	for line := range strings.Lines(string(passwd)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) < 7 {
			continue
		}
		uid, _ := strconv.Atoi(fields[2])
		if uid == 0 || uid >= firstUser && uid != nobody || strings.HasSuffix(fields[6], "sh") {
			homes = append(homes, fields[5])
		}
	}
	return homes, cmp.Or(listErr, readErr)
}

func (h host) engineSockets() ([]string, error) {
	sockets := []string{"/run/docker.sock", "/var/run/docker.sock", "/run/docker", "/run/podman", "/run/containerd", "/run/containers", "/run/crio"}
	runtimeDirs, err := h.children("/run/user")
	for _, dir := range append(runtimeDirs, os.Getenv("XDG_RUNTIME_DIR")) {
		if dir != "" {
			sockets = append(sockets, dir+"/docker.sock", dir+"/podman", dir+"/containers")
		}
	}
	for _, variable := range []string{"DOCKER_HOST", "CONTAINER_HOST"} {
		if path, ok := strings.CutPrefix(os.Getenv(variable), "unix://"); ok {
			sockets = append(sockets, path)
		}
	}
	return sockets, err
}

// engineRoots lists the usual data roots and image stores, and those that the
// engines' own config files name.
func (h host) engineRoots(homes []string) ([]string, error) {
	roots, err := h.configuredRoots()
	roots = append(roots, "/var/lib/docker", "/var/lib/containers", "/var/lib/containerd")
	roots = append(roots, "/var/snap/docker/common/var-lib-docker")
	for _, home := range homes {
		if home != "" {
			roots = append(roots, home+"/.local/share/docker", home+"/.local/share/containers")
		}
	}
	return roots, err
}

// configuredRoots reads only the system's files. A user's own would let that user
// decide what the agent refuses.
func (h host) configuredRoots() ([]string, error) {
	var docker struct {
		DataRoot string `json:"data-root"`
	}
	var podman struct {
		Storage struct {
			GraphRoot, ImageStore string
			Options               struct{ AdditionalImageStores []string }
		}
	}
	dockerConfig, dockerErr := h.read("/etc/docker/daemon.json")
	podmanConfig, podmanErr := h.read("/etc/containers/storage.conf")
	// A file that its engine cannot parse names no root either.
	_ = json.Unmarshal(dockerConfig, &docker)
	_ = toml.Unmarshal(podmanConfig, &podman)
	roots := []string{docker.DataRoot, podman.Storage.GraphRoot, podman.Storage.ImageStore}
	return append(roots, podman.Storage.Options.AdditionalImageStores...), cmp.Or(dockerErr, podmanErr)
}

// inVolume has the ways from a data root into a volume: Docker's, Podman's, and
// that of Docker with userns-remap.
var inVolume = regexp.MustCompile(`^(storage/|\d+\.\d+/)?volumes/`)

func isInVolume(rel string) bool { return inVolume.MatchString(rel) }
