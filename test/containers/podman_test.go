//go:build containers

package containers

import (
	"fmt"
	"os"
	"sync"
	"syscall"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// laterPodman is the release on which every test of the system's Podman runs as well.
const laterPodman = "5.8"

var releases struct {
	sync.Mutex
	// twins maps an engine of the system's Podman to its counterpart of the later release.
	twins map[*engine]*engine
}

// withLaterPodman adds the counterpart of each engine that is the system's Podman.
func withLaterPodman(engines []*engine) (all []*engine) {
	releases.Lock()
	defer releases.Unlock()
	if releases.twins == nil {
		releases.twins = map[*engine]*engine{}
	}
	for _, e := range engines {
		all = append(all, e)
		if !e.podman || e.release != "" {
			continue
		}
		if releases.twins[e] == nil {
			releases.twins[e] = &engine{
				name: e.name + "-" + laterPodman, release: laterPodman,
				podman: true, rootless: e.rootless, flags: e.flags, uid: e.uid, gid: e.gid,
			}
		}
		all = append(all, releases.twins[e])
	}
	return all
}

// prefix is where the tests see the release, which a rootless user may not reach in the checkout.
func (e *engine) prefix() string { return "/run/releases/podman-" + e.release }

// install mounts the release at its prefix, and writes its containers.conf beside that.
func (e *engine) install(t *testing.T) {
	installed := rig.ModuleDir() + "/bin/podman-" + e.release
	if _, err := os.Stat(installed + "/bin/podman"); err != nil {
		testkit.Lacks(t, fmt.Sprintf("it needs Podman %s in %s, where .ci/run installs it", e.release, installed))
	}
	releases.Lock()
	defer releases.Unlock()
	if _, err := os.Stat(e.prefix()); err == nil {
		return
	}
	testkit.Must(t, os.MkdirAll(e.prefix(), 0o755))
	testkit.Must(t, syscall.Mount(installed, e.prefix(), "", syscall.MS_BIND, ""))
	// The shared settings end in the table [engine].
	const own = "conmon_path = [\"%[1]s/bin/conmon\"]\nhelper_binaries_dir = [\"%[1]s/lib/podman\"]\nhooks_dir = []\n"
	testkit.WriteFile(
		t,
		e.prefix()+".conf",
		testkit.ReadFile(t, "/etc/containers/containers.conf")+fmt.Sprintf(own, e.prefix()),
	)
}
