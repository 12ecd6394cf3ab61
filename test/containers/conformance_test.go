//go:build containers

package containers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/conformance"
	"example.com/sluice/test/internal/rig"
)

// TestConformance holds every source to the same promises, each under the unit.
func TestConformance(t *testing.T) {
	t.Parallel()
	t.Run("dir", func(t *testing.T) { conformFolder(t, "type = \"dir\"\npath = %q") })
	t.Run("single", func(t *testing.T) { conformFolder(t, "type = \"single\"\nname = \"box\"\npath = \"%s/box\"") })
	t.Run("engines", func(t *testing.T) { each(t, conformContainer, docker, remapped, podman, rootless) })
}

func conformFolder(t *testing.T, source string) {
	const folder = "/box"
	t.Parallel()
	guest, dir, owner := guestProgram(t), testkit.TempDir(t), copywork.Owner{UID: 1234, GID: 2345}
	testkit.Must(t, errors.Join(os.Mkdir(dir+folder, 0o755), os.Chown(dir+folder, 1234, 2345)))
	f := serveByUnit(t, "[[source]]\n"+fmt.Sprintf(source, dir))
	conformance.Subject{
		Client:  f.Client(f.Config),
		Sandbox: "box",
		Dir:     dir + folder,
		Inside:  dir + folder,
		Owner:   owner,
		OnHost:  owner,
		Guest:   func(args ...string) *exec.Cmd { return rig.Command(guest, nil, args...) },
	}.Run(t)
}

func conformContainer(t *testing.T, e *engine) {
	bound, idle := openDir(t), openDir(t)
	running := e.run(t, "--user app --tmpfs /scratch -v "+bound+":/data:rslave")
	f := serveByUnit(t, e.source(false, "/data", "/scratch"))
	s := conformance.Subject{
		Client:  f.Client(f.Config),
		Sandbox: running.name,
		Owner:   copywork.Owner{UID: 1234, GID: 2345},
		OnHost:  copywork.Owner{UID: e.uid + 1234, GID: e.gid + 2345},
		Guest: func(args ...string) *exec.Cmd {
			return e.command(append([]string{"exec", "--user", "0", running.id, "/guest"}, args...)...)
		},
	}
	place := func(name, path, dir string) {
		s.Path = path
		s.Inside = path
		s.Dir = dir
		s.OwnDisk = strings.HasPrefix(dir, "/proc/")
		t.Run(name, s.Run)
	}
	place("bind mount", "/data", bound)
	place("root filesystem", "/srv", running.root()+"/srv")
	place("tmpfs", "/scratch", running.root()+"/scratch")
	s.Sandbox = e.create(t, "--user app -v "+idle+":/data").name
	s.Guest = nil
	place("not running", "/data", idle)
}
