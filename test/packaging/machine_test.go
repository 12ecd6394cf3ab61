//go:build systemd

package packaging

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

func TestThePackages(t *testing.T) {
	testkit.NeedRoot(t)
	testkit.NeedProgram(t, "systemd-nspawn")
	var making errgroup.Group
	defer func() { _ = making.Wait() }() // A failure below must not leave debootstrap running.
	tree := debian(t, &making)
	dist := testkit.TempDir(t)
	makeDist := manual.Block(t, "docs/operating/installing.md", "make dist")
	for _, version := range []string{first, second} {
		outside(t, "DIST="+dist+" "+manual.Adapt(t, makeDist, first, version, "amd64", runtime.GOARCH))
	}
	testkit.Must(t, making.Wait())

	t.Run("a host from install to removal", func(t *testing.T) {
		t.Parallel()
		liveAsAHost(t, boot(t, tree, dist))
	})
	t.Run("an operator follows the manual", func(t *testing.T) {
		t.Parallel()
		operator{boot(t, tree, dist)}.follow(t)
	})
}

// debian returns the path of a tree to boot, which is whole once making has ended. It is made once, and kept in bin/.
func debian(t *testing.T, making *errgroup.Group) string {
	const script = "testdata/debian.sh"
	// The underscore keeps the go command out of it.
	tree := filepath.Join(rig.ModuleDir(), "bin", "_debian-"+testkit.Digest(t, script)[:8])
	if _, err := os.Stat(tree); err != nil {
		testkit.NeedProgram(t, "debootstrap")
		making.Go(func() error { return try(exec.Command("unshare", "--mount", "sh", script, tree)) })
	}
	return tree
}

// run is for a command that may take minutes on a cold machine.
func run(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	testkit.Must(t, try(cmd))
}

// try runs a command. Its error includes what the command printed.
func try(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%q: %w\n%s", cmd.Args, err, out)
	}
	return nil
}

// machine is a booted copy of the tree.
type machine struct {
	// shared is the folder that it sees as /shared.
	shared string
	init   int
}

// boot starts a machine from tree, whose /shared is a copy of dist.
func boot(t *testing.T, tree, dist string) *machine {
	scratch, cgroup := testkit.TempDir(t), newCgroup(t)
	m := &machine{shared: filepath.Join(scratch, "shared")}
	testkit.Must(t, os.CopyFS(m.shared, os.DirFS(dist)))
	console := rig.Launch(
		t,
		rig.Command("unshare", nil, "--mount", "--net", "--pid", "--fork", "--mount-proc", "--kill-child",
			"sh", "testdata/boot.sh", tree, scratch, cgroup),
	)
	testkit.Eventually(t, "systemd has booted", func() bool {
		if console.Exited() {
			t.Fatalf("the machine did not boot:\n%s%s", console.Stdout(), console.Log())
		}
		procs, _ := os.ReadFile(filepath.Join(cgroup, "payload/init.scope/cgroup.procs"))
		if m.init, _ = strconv.Atoi(strings.TrimSpace(string(procs))); m.init == 0 {
			return false
		}
		state := m.sh(t, "systemctl is-system-running").Line()
		return state == "running" || state == "degraded"
	})
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(m.sh(t, "journalctl --no-pager --lines 80 --unit 'sluice-*'").Stdout)
		}
	})
	return m
}

// newCgroup makes a cgroup below the test's own, and removes it when the test ends.
func newCgroup(t *testing.T) string {
	mounts, _ := exec.Command("findmnt", "--noheadings", "--first-only", "--types", "cgroup2", "--output", "TARGET").
		Output()
	_, own, found := strings.Cut(testkit.ReadFile(t, "/proc/self/cgroup"), "0::")
	if len(mounts) == 0 || !found {
		testkit.Lacks(t, "it needs cgroup2")
	}
	dir, err := os.MkdirTemp(filepath.Join(string(bytes.TrimSpace(mounts)), strings.TrimSpace(own)), "sluice-test-")
	testkit.Must(t, err)
	t.Cleanup(func() {
		testkit.Eventually(t, "the machine's processes have ended", func() bool {
			var groups []string
			_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
				if err == nil && d.IsDir() {
					groups = append(groups, path)
				}
				return nil
			})
			slices.Reverse(groups)
			return !slices.ContainsFunc(groups, func(path string) bool { return syscall.Rmdir(path) != nil })
		})
	})
	return dir
}

const adminConfig = "/var/lib/sluice-hub/client.toml"

// enter is the command that runs the rest of its arguments in the machine, as root.
func (m *machine) enter() []string {
	return []string{
		"nsenter",
		"--target",
		strconv.Itoa(m.init),
		"--mount",
		"--uts",
		"--ipc",
		"--net",
		"--pid",
		"--cgroup",
		"--root",
		"--wd",
		"/usr/bin/env",
		"-i",
		"PATH=/usr/sbin:/usr/bin",
		"HOME=/root",
		"LANG=C.UTF-8",
		"SLUICE_CONFIG=" + adminConfig,
	}
}

func (m *machine) command(script string) *exec.Cmd {
	enter := m.enter()
	return rig.Command(enter[0], nil, append(enter[1:], "sh", "-ec", script)...)
}

func (m *machine) sh(t *testing.T, script string) rig.Result {
	t.Helper()
	return rig.Run(t, m.command(script))
}

// path returns where the test finds a file of the machine.
func (m *machine) path(inside string) string { return fmt.Sprintf("/proc/%d/root%s", m.init, inside) }

// show returns a property of a unit.
func (m *machine) show(t *testing.T, unit, property string) string {
	t.Helper()
	return m.sh(t, "systemctl show --value --property "+property+" "+unit).OK().Line()
}

// await waits until a script succeeds.
func (m *machine) await(t *testing.T, script string) {
	t.Helper()
	testkit.Eventually(t, "this succeeds: "+script, func() bool { return m.sh(t, script).Exit == 0 })
}

type step struct {
	name string
	run  func(*testing.T)
}

// inTurn runs steps of which each needs those before it.
func inTurn(t *testing.T, steps []step) {
	for _, s := range steps {
		if !t.Run(s.name, s.run) {
			return
		}
	}
}

// outside runs a script in the checkout.
func outside(t *testing.T, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = rig.ModuleDir()
	run(t, cmd)
}

// pkg returns the path in the machine of a package.
func pkg(program, version, format string) string {
	return fmt.Sprintf("/shared/%s_%s_%s.%s", program, version, runtime.GOARCH, format)
}

// forward has an address of the test's loopback answer on the machine's too.
func (m *machine) forward(t *testing.T, address string) {
	listener := m.listen(t, address)
	t.Cleanup(func() { _ = listener.Close() })
	pump := func(to, from net.Conn) { _, _ = io.Copy(to, from); _ = to.Close() }
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", address); err == nil {
				go pump(near, far)
				go pump(far, near)
			} else {
				_ = near.Close()
			}
		}
	}()
}

// listen brings its thread back, since a thread that ended would take its children along.
func (m *machine) listen(t *testing.T, address string) net.Listener {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, ownErr := os.Open("/proc/thread-self/ns/net")
	theirs, theirErr := os.Open(fmt.Sprintf("/proc/%d/ns/net", m.init))
	testkit.Must(t, errors.Join(ownErr, theirErr))
	defer own.Close()
	defer theirs.Close()
	testkit.Must(t, unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET))
	listener, err := net.Listen("tcp", address)
	testkit.Must(t, errors.Join(err, unix.Setns(int(own.Fd()), unix.CLONE_NEWNET)))
	return listener
}
