//go:build cluster

package replicas

import (
	"os"
	"os/exec"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/rig"
)

// TestHistoriesAreLinearizableOnReplicas runs the test of package history with a cluster in its rig.
func TestHistoriesAreLinearizableOnReplicas(t *testing.T) {
	t.Parallel()
	const test = "TestHistoriesAreLinearizable"
	w := backends{servers.StartPostgres(t), servers.StartS3(t)}
	cmd := exec.Command("go", "test", "-count=1", "-v", "-run", "^"+test+"$", "./test/history")
	cmd.Dir = rig.ModuleDir()
	cmd.Env = append(os.Environ(), w.engines().Env())
	out, err := cmd.CombinedOutput()
	t.Logf("%s", out)
	testkit.Must(t, err)
	rig.Contains(t, string(out), "--- PASS: "+test+" ", "the hub has 3 replicas")
}
