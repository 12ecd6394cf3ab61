package daemons

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestTheUnitsAreValidAndHardened(t *testing.T) {
	t.Parallel()
	analyze, prefix := testkit.NeedProgram(t, "systemd-analyze"), filepath.Join(testkit.TempDir(t), "100% & more")
	install := exec.Command("sh", "packaging/install-units.sh", "", prefix)
	install.Dir = rig.ModuleDir()
	rig.Run(t, install).OK()
	testkit.Must(t, os.Symlink(rig.Bin(t), prefix+"/bin"))
	// The threshold is ten times the exposure.
	for name, threshold := range map[string]string{"sluice-agent.service": "30", "sluice-hub.service": "20"} {
		unit := filepath.Join(prefix, "lib/systemd/system", name)
		if result := rig.Run(t, rig.Command(analyze, nil, "verify", "--man=no", unit)).
			OK(); strings.Contains(
			result.Stderr,
			name,
		) {
			t.Error(result.Stderr)
		}
		rig.Run(t, rig.Command(analyze, nil, "security", "--offline=true", "--threshold="+threshold, unit)).OK()
	}
}

// manager is the end of systemd's notification socket.
type manager struct {
	t    *testing.T
	conn *net.UnixConn
}

func newManager(t *testing.T) manager {
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: filepath.Join(testkit.TempDir(t), "notify")})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return manager{t, conn}
}

func (m manager) env() []string {
	return []string{"NOTIFY_SOCKET=" + m.conn.LocalAddr().String(), "WATCHDOG_USEC=60000000"}
}

func (m manager) await(state string) {
	m.t.Helper()
	testkit.Must(m.t, m.conn.SetReadDeadline(time.Now().Add(testkit.Patience)))
	for message := make([]byte, 256); ; {
		n, err := m.conn.Read(message)
		if err != nil {
			m.t.Fatalf("waiting for %s: %v", state, err)
		}
		if string(message[:n]) == state {
			return
		}
	}
}

func TestTheHubIsReadyOnlyWhenItServes(t *testing.T) {
	t.Parallel()
	r, m := rig.Start(t, rig.Options{NoAgent: true}), newManager(t)
	r.Hub.Stop().OK()
	cmd := r.Daemon("sluice-hub", "serve", "--state-dir", r.HubDir)
	cmd.Env = append(cmd.Env, m.env()...)
	rig.Launch(t, cmd)
	m.await("READY=1")
	conn, err := net.Dial("tcp", r.Link)
	testkit.Must(t, err)
	_ = conn.Close()
	m.await("WATCHDOG=1")
}

// The agent starts with a change to finish in a sandbox, and hangs in it, as it would
// on a guest's dead mount.
func TestNeitherAGuestNorTheHubHoldsUpReadinessOrTheWatchdog(t *testing.T) {
	t.Parallel()
	r, m := rig.Start(t, rig.Options{Crashpoints: true}), newManager(t)
	testkit.WriteFile(t, r.Path("tree/file"), "x")
	r.Arm(t, "agent.planned")
	rig.Launch(t, r.Command("cp", "tree", "box:/"))
	r.AwaitStep(t, "agent.planned")
	r.Agent.Kill()
	r.Hub.Kill()
	r.Release("agent.planned")

	r.Arm(t, "tree.renamed")
	cmd := r.Agent.Command()
	cmd.Env = append(cmd.Env, m.env()...)
	r.Agent.Launch(cmd)
	r.AwaitStep(t, "tree.renamed")
	m.await("READY=1")
	m.await("WATCHDOG=1")
	r.Agent.Signal(syscall.SIGTERM)
	m.await("STOPPING=1")
	m.await("WATCHDOG=1")
	r.Release("tree.renamed")
	r.Agent.Wait().OK()
}
