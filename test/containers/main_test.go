//go:build containers

package containers

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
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
	cgroup, err := newCgroup()
	if err != nil {
		return 0, fmt.Errorf("it needs cgroup2: %w", err)
	}
	defer removeCgroup(cgroup)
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

// newCgroup makes a cgroup below this process's own, for the engines to make theirs in.
func newCgroup() (string, error) {
	mount, err := exec.Command("findmnt", "--noheadings", "--first-only", "--types", "cgroup2", "--output", "TARGET").
		Output()
	if err != nil {
		return "", err
	}
	cgroups, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	_, own, _ := strings.Cut(string(cgroups), "0::")
	return os.MkdirTemp(filepath.Join(strings.TrimSpace(string(mount)), strings.TrimSpace(own)), "sluice-test-")
}

// removeCgroup waits a while for the last processes to leave.
func removeCgroup(dir string) {
	var groups []string
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			groups = append(groups, path)
		}
		return nil
	})
	deadline := time.Now().Add(10 * time.Second)
	for _, group := range slices.Backward(groups) {
		for errors.Is(syscall.Rmdir(group), syscall.EBUSY) && time.Now().Before(deadline) {
			time.Sleep(10 * time.Millisecond)
		}
	}
}
