package lifecycle

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/inject"
	"example.com/sluice/test/internal/rig"
)

// startWithAgentFaults returns a fixture whose agent's system calls can be made to fail.
func startWithAgentFaults(t *testing.T) *fixture {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true, Faults: true})
	return &fixture{Rig: r, client: r.Client(r.Config)}
}

// plantForRemoval fills dir, and returns its paths in an order in which rm -r could remove them.
func plantForRemoval(t *testing.T, dir string, count int) (paths []string) {
	for i := range count {
		paths = append(paths, filepath.Join(dir, fmt.Sprint(i)))
		testkit.WriteFile(t, paths[i], "content")
	}
	return append(paths, dir)
}

// removeDuringRead removes one of paths before each system call that the agent makes, from when it lists dir.
func (s *fixture) removeDuringRead(t *testing.T, dir string, paths []string) {
	begun := false
	s.AgentFaults.Set(func(c inject.Call) syscall.Errno {
		begun = begun || c.Name == "getdents64" && c.Path == dir
		if begun && len(paths) > 0 {
			if err := os.Remove(paths[0]); err != nil {
				t.Error(err)
			}
			paths = paths[1:]
		}
		return 0
	})
	t.Cleanup(func() { s.AgentFaults.Set(nil) })
}

// The removal has so much to do elsewhere that the sandbox's folder is still there when the read ends.
func TestAReadOfASandboxThatIsBeingRemovedFails(t *testing.T) {
	s := startWithAgentFaults(t)
	for _, line := range []string{
		"collect BOX collected", "cp BOX:/outputs copied", "ls -R BOX:/outputs", "sync --delete BOX:/outputs synced",
	} {
		t.Run(line, func(t *testing.T) {
			b := s.newBox()
			outputs := filepath.Join(b.dir, "outputs")
			paths := append(plantForRemoval(t, outputs, 100), plantForRemoval(t, filepath.Join(b.dir, "rest"), 800)...)
			plantForRemoval(t, s.Path("synced"), 100)
			s.removeDuringRead(t, outputs, append(paths, b.dir))
			s.Sluice(strings.Fields(strings.ReplaceAll(line, "BOX", b.name))...).Fails(1, copywork.SandboxNotFound)
			if kept := len(readFiles(t, s.Path("synced"))); kept != 100 {
				t.Errorf("%d of 100 local files are left", kept)
			}
		})
	}
}

func TestAGuestMayRemoveFilesDuringARead(t *testing.T) {
	s := startWithAgentFaults(t)
	b := s.newBox()
	outputs := filepath.Join(b.dir, "outputs")
	s.removeDuringRead(t, outputs, plantForRemoval(t, outputs, 20)[:10])
	s.Sluice("collect", b.name, "collected").OK()
	if got := len(readFiles(t, s.Path("collected"))); got < 10 {
		t.Errorf("%d files were collected, and 10 stayed", got)
	}
}
