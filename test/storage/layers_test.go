package storage

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// layersWithSandbox returns the options of an overlay whose lower layer has the sandbox "box".
func layersWithSandbox(t *testing.T) string {
	dir := testkit.TempDir(t)
	testkit.WriteFile(t, filepath.Join(dir, "lower/box/old"), "old")
	testkit.Must(t, os.Mkdir(filepath.Join(dir, "upper"), 0o755))
	testkit.Must(t, os.Mkdir(filepath.Join(dir, "work"), 0o755))
	return fmt.Sprintf("lowerdir=%[1]s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work", dir)
}

// requireLastingIncarnation checks the sandbox "box" of a filesystem that mount attaches to sandboxes.
func requireLastingIncarnation(t *testing.T, sandboxes string, mount func() (unmount func())) {
	unmount := mount()
	r := rig.Start(t, rig.Options{NoAgent: true})
	r.EnrollIn("host", testkit.TempDir(t), sandboxes).Start()
	incarnation := func() string {
		for sandbox, err := range r.Client(r.Config).Sandboxes(t.Context()) {
			testkit.Must(t, err)
			return sandbox.Incarnation
		}
		t.Fatal("there is no sandbox")
		return ""
	}
	first := incarnation()
	testkit.WriteFile(t, r.Path("new"), "new")
	r.Sluice("cp", "new", "box:/").OK()
	if now := incarnation(); now != first {
		t.Errorf("a write changed the incarnation from %s to %s", first, now)
	}
	unmount()
	defer mount()()
	if now := incarnation(); now != first {
		t.Errorf("a new mount changed the incarnation from %s to %s", first, now)
	}
	seen := map[string]bool{first: true}
	for range 3 {
		testkit.Must(t, os.RemoveAll(filepath.Join(sandboxes, "box")))
		testkit.Must(t, os.Mkdir(filepath.Join(sandboxes, "box"), 0o755))
		now := incarnation()
		if seen[now] {
			t.Errorf("a new sandbox has the incarnation %s of an earlier one", now)
		}
		seen[now] = true
	}
}

func TestASandboxInALowerLayerKeepsItsIncarnation(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		sandboxes, layers := testkit.TempDir(t), layersWithSandbox(t)
		requireLastingIncarnation(t, sandboxes, func() func() {
			testkit.Mount(t, "overlay", sandboxes, "overlay", 0, layers)
			return func() {
				testkit.Eventually(t, "it is unmounted", func() bool { return unix.Unmount(sandboxes, 0) == nil })
			}
		})
	})
}

func TestASandboxOnFUSEKeepsItsIncarnation(t *testing.T) {
	t.Parallel()
	program := testkit.NeedProgram(t, "fuse-overlayfs")
	testkit.InMountNamespace(t, func() {
		sandboxes, layers := testkit.TempDir(t), layersWithSandbox(t)
		requireLastingIncarnation(t, sandboxes, func() func() {
			server := rig.Launch(t, rig.Command(program, nil, "-f", "-o", layers, sandboxes))
			testkit.Eventually(t, "it is mounted", func() bool {
				return strings.Contains(testkit.ReadFile(t, "/proc/self/mounts"), sandboxes)
			})
			return func() {
				testkit.Eventually(t, "it is unmounted", func() bool { return unix.Unmount(sandboxes, 0) == nil })
				server.Wait()
			}
		})
	})
}
