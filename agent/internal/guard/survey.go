package guard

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

const (
	engineSocket = "a container engine's socket"
	engineData   = "a container engine's data"
)

// Survey finds the protected paths of the host whose root directory is root, which is "/" except in tests.
// own lists the agent's state directory and config files.
func Survey(root string, own ...string) *Guard {
	g := &Guard{inodes: map[inode]protectedPath{}}
	protect := func(what string, allowsBelow func(string) bool, paths ...string) {
		for _, path := range paths {
			if path != "" {
				g.add(protectedPath{path: filepath.Join(root, path), what: what, allowsBelow: allowsBelow})
			}
		}
	}
	protect("the root directory", allowAll, "/")
	protect("a system directory", allowNone, "/etc", "/boot", "/proc", "/sys")
	protect("a system directory", func(rel string) bool { return strings.HasPrefix(rel, "shm/") }, "/dev")

	h := host{root: root}
	homes, homesErr := h.homes()
	sockets, socketsErr := h.engineSockets()
	dataRoots, dataRootsErr := h.engineDataRoots(homes)
	g.noteFailure(cmp.Or(homesErr, socketsErr, dataRootsErr))
	protect("a home directory", allowAll, homes...)
	protect("where home directories are made", allowAll, "/home")
	protect(engineSocket, allowNone, sockets...)
	protect(engineData, isInVolume, dataRoots...)

	for _, path := range own {
		if abs, err := filepath.Abs(path); err == nil && path != "" {
			g.add(protectedPath{path: abs, what: "the agent's own state or config", allowsBelow: allowNone})
		}
	}
	return g
}

// host reads the files of the host that is being surveyed. The paths that its methods take and return do not
// include root. The methods fail only with transient errors: a file that is missing, or that the agent may not
// read, counts as empty.
type host struct{ root string }

func (h host) read(path string) ([]byte, error) {
	data, err := os.ReadFile(filepath.Join(h.root, path))
	return data, transient.Only(err)
}

func (h host) children(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(filepath.Join(h.root, dir))
	for _, entry := range entries {
		paths = append(paths, filepath.Join(dir, entry.Name()))
	}
	return paths, transient.Only(err)
}

// homes lists the home directories of people, and of the agent's own user. The home of a service account is often
// just that service's data, and may be served.
func (h host) homes() ([]string, error) {
	const firstUser, nobody = 1000, 65534
	const uidField, homeField, shellField = 2, 5, 6
	homes, listErr := h.children("/home")
	homes = append(homes, "/root", os.Getenv("HOME"))
	passwd, readErr := h.read("/etc/passwd")
	for line := range strings.Lines(string(passwd)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) <= shellField {
			continue
		}
		uid, _ := strconv.Atoi(fields[uidField])
		isPerson := uid >= firstUser && uid != nobody
		hasShell := strings.HasSuffix(fields[shellField], "sh")
		if uid == 0 || isPerson || hasShell {
			homes = append(homes, fields[homeField])
		}
	}
	return homes, cmp.Or(listErr, readErr)
}

func (h host) engineSockets() ([]string, error) {
	sockets := []string{
		"/run/docker.sock", "/var/run/docker.sock", "/run/docker",
		"/run/podman", "/run/containerd", "/run/containers", "/run/crio",
	}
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

// engineDataRoots lists the usual data roots and image stores, and those that the engines' config files name.
func (h host) engineDataRoots(homes []string) ([]string, error) {
	roots, err := h.configuredDataRoots()
	roots = append(roots, "/var/lib/docker", "/var/lib/containers", "/var/lib/containerd")
	roots = append(roots, "/var/snap/docker/common/var-lib-docker")
	for _, home := range homes {
		if home != "" {
			roots = append(roots, home+"/.local/share/docker", home+"/.local/share/containers")
		}
	}
	return roots, err
}

// configuredDataRoots reads only the system's config files. Reading a user's own would let that user decide what
// the agent refuses.
func (h host) configuredDataRoots() ([]string, error) {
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
	// If a file cannot be parsed, its engine cannot get a data root from it either.
	_ = json.Unmarshal(dockerConfig, &docker)
	_ = toml.Unmarshal(podmanConfig, &podman)
	roots := []string{docker.DataRoot, podman.Storage.GraphRoot, podman.Storage.ImageStore}
	return append(roots, podman.Storage.Options.AdditionalImageStores...), cmp.Or(dockerErr, podmanErr)
}

// volumePath matches the paths that lead from a data root into a volume: Docker's, Podman's, and that of Docker
// with userns-remap.
var volumePath = regexp.MustCompile(`^(storage/|\d+\.\d+/)?volumes/`)

func isInVolume(rel string) bool { return volumePath.MatchString(rel) }
