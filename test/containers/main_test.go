//go:build containers

package containers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"example.com/sluice/test/internal/rig"
)

// scratchVariable names the folder that is removed after the namespaces have ended.
const scratchVariable = "SLUICE_TEST_SCRATCH"

// lacking is why the tests cannot run here, if they cannot.
var lacking error

func TestMain(m *testing.M) {
	if os.Getenv(scratchVariable) == "" {
		var code int
		if code, lacking = runInNamespaces(); lacking == nil {
			os.Exit(code)
		}
	}
	os.Exit(m.Run())
}

func runInNamespaces() (int, error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("it needs root")
	}
	cgroup, err := rig.NewCgroup()
	if err != nil {
		return 0, fmt.Errorf("it needs cgroup2: %w", err)
	}
	defer rig.RemoveCgroup(cgroup)
	scratch, err := os.MkdirTemp("", "sluice-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(scratch)
	if err := errors.Join(os.Chmod(scratch, 0o755), os.Chmod(cgroup, 0o755)); err != nil {
		return 0, err
	}
	// The root of a cgroup namespace can hand controllers down only if no process is left in it.
	const outer = `echo $$ >"$0/cgroup.procs" && exec unshare --cgroup sh -c "$@"`
	const inner = `mkdir "$0/tests" && echo $$ >"$0/tests/cgroup.procs" &&
		exec unshare --mount --net --ipc --pid --fork --kill-child --mount-proc sh testdata/enter.sh "$@"`
	cmd := exec.Command("sh", append([]string{"-c", outer, cgroup, inner, cgroup}, os.Args...)...)
	cmd.Env = append(
		os.Environ(),
		scratchVariable+"="+scratch,
		"TESTKIT_MOUNT_NAMESPACE=containers",
		"PATH=/usr/sbin:/usr/bin:"+os.Getenv("PATH"),
	)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	return cmd.ProcessState.ExitCode(), nil
}
