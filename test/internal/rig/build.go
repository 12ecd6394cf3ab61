package rig

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// ModuleDir returns the root of the checkout.
var ModuleDir = sync.OnceValue(func() string {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		panic(fmt.Sprintf("cannot find the module: %v", err))
	}
	return strings.TrimSpace(string(out))
})

var (
	shipped     = sync.OnceValues(func() (string, error) { return build("", "./cmd/...") })
	crashpoints = sync.OnceValues(func() (string, error) {
		return build("crashpoints", "./cmd/sluice-hub", "./cmd/sluice-agent")
	})
)

// Bin returns the directory of the three binaries, built as they are shipped.
func Bin(t testing.TB) string { return must(t, shipped) }

func must(t testing.TB, get func() (string, error)) string {
	t.Helper()
	dir, err := get()
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// Program prepares one of the three binaries, such as "sluice", like Command.
func Program(t testing.TB, name string, env []string, args ...string) *exec.Cmd {
	t.Helper()
	return Command(filepath.Join(Bin(t), name), env, args...)
}

// runVariable names one run of the tests. All test processes with the same value share one build of the binaries.
// `make test` sets it for all packages. Otherwise each package sets it for the copies of itself that it starts.
const runVariable = "RIG_RUN"

func init() {
	if os.Getenv(runVariable) == "" {
		_ = os.Setenv(runVariable, rand.Text()) // without it, a child process only builds again
	}
}

// build builds programs into a folder of bin/ that all test packages share, unless this run of the tests
// has done so already. With $RIG_RACE set, the binaries have the race detector.
func build(tags string, programs ...string) (string, error) {
	// Like the shipped binaries, these have no symbols for a debugger, which take over a third of the time to link.
	args := []string{"build", "-ldflags=-s -w", "-tags", "nobadger,nomysql,nopgx," + tags}
	dir := filepath.Join(ModuleDir(), "bin", "test"+tags)
	cgo := "0"
	if os.Getenv("RIG_RACE") != "" {
		args = append(args, "-race")
		dir += "-race"
		cgo = "1"
	} else {
		args = append(args, "-trimpath")
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}

	run := os.Getenv(runVariable)
	stamp := filepath.Join(dir, ".run")
	if builtBy, _ := os.ReadFile(stamp); run != "" && string(builtBy) == run {
		return dir, nil
	}
	cmd := exec.Command("go", slices.Concat(args, []string{"-o", dir + "/"}, programs)...)
	cmd.Dir = ModuleDir()
	cmd.Env = append(os.Environ(), "CGO_ENABLED="+cgo)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("cannot build the binaries: %w\n%s", err, out)
	}
	return dir, os.WriteFile(stamp, []byte(run), 0o644)
}
