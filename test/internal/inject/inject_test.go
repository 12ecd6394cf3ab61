package inject

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/internal/testkit"
)

func TestOnlyTheChosenCallFails(t *testing.T) {
	dir := testkit.TempDir(t)
	good, bad := filepath.Join(dir, "good"), filepath.Join(dir, "bad")
	testkit.WriteFile(t, good, "readable")
	testkit.WriteFile(t, bad, "unreadable")
	var in Injector
	in.Set(func(c Call) syscall.Errno {
		if c.Opens() && c.Path == bad {
			return syscall.EMFILE
		}
		return 0
	})
	var stdout, stderr bytes.Buffer
	cmd := exec.Command("cat", bad, good)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"LC_ALL=C"}, &stdout, &stderr
	testkit.Must(t, in.Start(cmd))
	if err := cmd.Wait(); err == nil || stdout.String() != "readable" ||
		!strings.Contains(stderr.String(), "Too many open files") {
		t.Errorf("cat ended with %v, printed %q, and complained %q", err, &stdout, &stderr)
	}
}
