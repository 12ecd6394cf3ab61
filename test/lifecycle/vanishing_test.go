package lifecycle

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/test/internal/inject"
	"example.com/sluice/test/internal/rig"
)

func TestAFolderThatGoesWhileItIsListedIsASkip(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Faults: true})
	files{"outputs/a": "A", "outputs/scratch/b": "B", "outputs/z": "Z"}.write(t, r.Box)
	scratch := filepath.Join(r.Box, "outputs/scratch")
	// The guest removes the folder after the agent has opened it, and before the agent reads it.
	r.AgentFaults.Set(func(c inject.Call) syscall.Errno {
		if c.Name == "getdents64" && c.Path == scratch {
			_ = os.RemoveAll(scratch) // the listing shows whether it has gone
		}
		return 0
	})
	result := r.Sluice("ls", "-R", "box:/outputs").OK()
	if got := strings.Fields(result.Stdout); !slices.Equal(got, []string{"a", "scratch", "z"}) {
		t.Errorf("the listing has %q", got)
	}
	if !strings.Contains(result.Stderr, "scratch") {
		t.Errorf("stderr reports no skip: %q", result.Stderr)
	}
}
