package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"example.com/sluice/internal/testkit"
)

// scratchVariable names the folder that is removed after the namespaces have ended.
const scratchVariable = "SLUICE_TEST_SCRATCH"

// whyNoNamespaces is why the tests cannot run in namespaces of their own, if they cannot.
var whyNoNamespaces error

// MainInNamespaces is the body of a TestMain. It runs the package's tests in mount, network, pid and cgroup namespaces
// of their own, so that nothing outlives them. script is the first process there, and runs its arguments.
func MainInNamespaces(m *testing.M, script string) {
	if ScratchDir() == "" {
		var code int
		if code, whyNoNamespaces = runInNamespaces(script); whyNoNamespaces == nil {
			os.Exit(code)
		}
	}
	os.Exit(m.Run())
}

// ScratchDir returns a folder that lasts as long as the namespaces of [MainInNamespaces], or "" outside them.
func ScratchDir() string { return os.Getenv(scratchVariable) }

// NeedNamespaces returns [ScratchDir]. If [MainInNamespaces] could not make the namespaces, it ends the test.
func NeedNamespaces(t testing.TB) string {
	if whyNoNamespaces != nil {
		testkit.Lacks(t, whyNoNamespaces.Error())
	}
	return ScratchDir()
}

func runInNamespaces(script string) (int, error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("it needs root")
	}
	cgroup, err := NewCgroup()
	if err != nil {
		return 0, fmt.Errorf("it needs cgroup2: %w", err)
	}
	defer RemoveCgroup(cgroup)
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
		exec unshare --mount --net --ipc --pid --fork --kill-child --mount-proc sh "$@"`
	cmd := exec.Command("sh", append([]string{"-c", outer, cgroup, inner, cgroup, script}, os.Args...)...)
	cmd.Env = append(
		os.Environ(),
		scratchVariable+"="+scratch,
		"TESTKIT_MOUNT_NAMESPACE=containers",
		"PATH=/usr/sbin:/usr/bin:"+os.Getenv("PATH"),
	)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	return cmd.ProcessState.ExitCode(), nil
}
