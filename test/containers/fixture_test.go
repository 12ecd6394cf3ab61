//go:build containers

package containers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// fixture is a hub and one agent.
type fixture struct {
	*rig.Rig
	// unit is the agent's, if systemd runs it.
	unit string
}

// newFixture enrolls an agent with the given settings and sources, and does not start it.
func newFixture(t *testing.T, opts rig.Options, config string) fixture {
	rig.NeedNamespaces(t)
	opts.NoAgent = true
	s := fixture{Rig: rig.Start(t, opts)}
	s.Agent = s.Enroll("host")
	s.configure(config)
	testkit.WriteFile(t, s.Path("file"), "local")
	return s
}

func (s fixture) configure(config string) {
	testkit.WriteFile(s.T, s.Agent.ConfigFile, fmt.Sprintf("state_dir = %q\n%s", s.Agent.StateDir, config))
}

// serve starts an agent as a child of the test, with its crash points.
func serve(t *testing.T, config string) fixture {
	s := newFixture(t, rig.Options{Crashpoints: true}, config)
	s.Agent.Start()
	return s
}

var units atomic.Int64

// serveByUnit has systemd start the agent from the unit that is shipped. Only the
// paths differ, and any further settings that are given.
func serveByUnit(t *testing.T, config string, settings ...string) fixture {
	s := newFixture(t, rig.Options{}, config)
	startManager(t)
	unit, binary, log := fmt.Sprintf("agent%d.service", units.Add(1)), s.Path("sluice-agent"), s.Path("agent.log")
	rig.Run(t, exec.Command("install", filepath.Join(rig.Bin(t), "sluice-agent"), binary)).OK()
	rig.Run(t, exec.Command("chown", "-R", "sluice-agent:", s.Agent.StateDir)).OK()
	testkit.WriteFile(
		t,
		managerDir+"/units/"+unit,
		testkit.ReadFile(t, rig.ModuleDir()+"/systemd/sluice-agent.service")+fmt.Sprintf(
			"[Unit]\nDefaultDependencies=no\n[Service]\nExecStart=\nExecStart=%s run "+
				"--config %s\nStateDirectory=\nStandardOutput=append:%s\n",
			binary,
			s.Agent.ConfigFile,
			log,
		)+
			strings.Join(settings, "\n"),
	)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(rig.Run(t, systemctl("status", unit)).Stdout, tail(testkit.ReadFile(t, log)))
		}
		_ = systemctl("stop", unit).Run()
	})
	s.unit = unit
	rig.Run(t, systemctl("start", unit)).OK()
	testkit.Eventually(
		t,
		"the agent is linked",
		func() bool { return strings.Contains(testkit.ReadFile(t, log), "linked to the hub") },
	)
	status := testkit.ReadFile(
		t,
		"/proc/"+rig.Run(t, systemctl("show", "--value", "--property", "MainPID", unit)).OK().Line()+"/status",
	)
	for _, restriction := range []string{"Uid:\t64001", "NoNewPrivs:\t1", "Seccomp:\t2"} {
		if !strings.Contains(status, restriction) {
			t.Fatalf("the agent runs without %q:\n%s", restriction, status)
		}
	}
	return s
}

func tail(log string) string { return log[max(len(log)-3000, 0):] }

const managerDir = "/run/manager"

var (
	manager    sync.Once
	managerEnv = []string{
		"XDG_RUNTIME_DIR=" + managerDir,
		"SYSTEMD_UNIT_PATH=" + managerDir + "/units",
		"HOME=" + managerDir,
	}
)

func systemctl(args ...string) *exec.Cmd {
	return rig.Command("systemctl", managerEnv, append([]string{"--user"}, args...)...)
}

// startManager starts a systemd that knows no units but the tests'. Since it is root's,
// it can apply all that the system's own does.
func startManager(t *testing.T) {
	systemd := testkit.NeedProgram(t, "/lib/systemd/systemd")
	manager.Do(func() {
		testkit.WriteFile(t, managerDir+"/units/default.target", "[Unit]\n")
		// It wants a sign of a booted system, which the engines must not see.
		const script = `mkdir /sys/fs/cgroup/manager && echo $$ >/sys/fs/cgroup/manager/cgroup.procs &&
			mount --make-slave /run && mkdir -p /run/systemd && mount -t tmpfs tmpfs /run/systemd && mkdir /run/systemd/system &&
			ln -s "$HOME/systemd/inaccessible" /run/systemd &&
			exec "$0" --user --log-target=null`
		cmd := rig.Command("unshare", managerEnv, "--mount", "--propagation", "unchanged", "sh", "-c", script, systemd)
		cmd.SysProcAttr = nil // it ends with the namespace
		testkit.Must(t, cmd.Start())
	})
	testkit.Eventually(
		t,
		"systemd listens",
		func() bool { _, err := os.Stat(managerDir + "/systemd/private"); return err == nil },
	)
}

// holds checks a guest's file through Sluice.
func (s fixture) holds(remote, want string) {
	s.T.Helper()
	if got := s.Sluice("cat", remote).OK().Stdout; got != want {
		s.T.Errorf("%s holds %q, want %q", remote, got, want)
	}
}

// skips runs a copy and returns what it skipped, as "path:reason".
func (s fixture) skips(args ...string) []string {
	s.T.Helper()
	return rig.Skips(s.Sluice(append(args, "--json")...).OK().Receipt())
}

func absent(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Lstat(path); err == nil {
		t.Errorf("%s exists", path)
	}
}
