package docs

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

// withoutSudo lets a block's commands run as the test's own user.
const withoutSudo = "sudo() { \"$@\"; }\n"

// startFleet starts a hub, and the host "host-1" with the sandbox "job-7".
func startFleet(t *testing.T) *rig.Rig {
	r := rig.Start(t, rig.Options{NoAgent: true})
	host := r.Enroll("host-1")
	host.Start()
	treetest.Plant(t, host.Sandbox("job-7"), "outputs/result=42", "work/.env=secret")
	return r
}

// keyID returns the id that is part of a key's secret.
func keyID(secret string) string { return strings.Split(secret, "_")[2] }

func TestTheCommandsForKeysRun(t *testing.T) {
	r := startFleet(t)
	printed := rig.Run(t, r.Script(manual.Block(t, "docs/operating/keys.md", "--name reports"))).OK().Stdout
	reports, list, _ := strings.Cut(printed, "\n")
	rig.Contains(t, list, "reports", "job-*", "/outputs")
	r.SluiceAs(reports, "cat", "job-7:/outputs/result").OK()
	r.SluiceAs(reports, "cat", "job-7:/work/.env").Fails(1, copywork.Forbidden)

	team := manual.Block(t, "docs/operating/keys.md", "team-red") + `echo "$red"`
	member, admin, _ := strings.Cut(rig.Run(t, r.Script(team)).OK().Line(), "\n")
	rig.Contains(t, r.SluiceAs(member, "whoami").OK().Stdout, "100 requests a second")

	rig.Run(t, r.Script("id="+keyID(admin)+"\n"+manual.Block(t, "docs/operating/keys.md", "key rotate"))).OK()
	r.SluiceAs(member, "whoami").Fails(1, copywork.Unauthenticated, "revoked")
}

func TestTheCommandsForAuditRecordsRun(t *testing.T) {
	r := startFleet(t)
	key := r.NewKey("read")
	r.SluiceAs(key, "cp", "job-7:/work", "work").OK()
	r.SluiceAs(key, "rm", "job-7:/work/.env").Fails(1, copywork.Forbidden)
	prints := func(block string, wants ...string) {
		t.Helper()
		rig.Contains(t, rig.Run(t, r.Script("id="+keyID(key)+"\n"+block)).OK().Stdout, wants...)
	}
	prints(manual.Block(t, "docs/operating/audit.md", "--path /work/.env"), "out job-7@host-1:/work ", "code=forbidden")
	prints(manual.Block(t, "docs/operating/audit.md", "--since 7d"), "work ended", "refused", `"event":"key created"`)
	prints(manual.Block(t, "docs/operating/audit.md", "sluice usage"), "6 B", "job-7@host-1")
}

func TestTheCommandsForTroubleshootingRun(t *testing.T) {
	r := startFleet(t)
	treetest.Plant(t, r.Dir, "src/a.go=a")
	open := rig.Run(t, r.Script(manual.Block(t, "docs/operating/troubleshooting.md", "--open"))).OK().Stdout
	rig.Contains(t, open, "CLIENT", "HOST", "WAITING")
	found := rig.Run(t, r.Script(manual.Block(t, "docs/operating/troubleshooting.md", "--request-id"))).OK().Stdout
	rig.Contains(t, found, "job-7@host-1:/work/src")
	r.Hub.AwaitLog(`"request_id":"build-42"`)
}

func TestTheCommandsForRoutineWorkRun(t *testing.T) {
	r := startFleet(t)
	rig.Run(t, r.Script(manual.Block(t, "docs/operating/operations.md", "provider cordon"))).OK()
	treetest.Holds(t, r.Path("results"), "result=42")

	// The tests' hub is built without a version, so there is none to compare with.
	older := manual.Adapt(t, manual.Block(t, "docs/operating/upgrading.md", "--older-than"), " hub", " 1.5.0")
	rig.Contains(t, rig.Run(t, r.Script(older)).OK().Stdout, "VERSION")

	r.AppendHubConfig("max_key_ttl = \"30d\"\n")
	reload := manual.Adapt(t, manual.Block(t, "docs/operating/operations.md", "systemctl reload"),
		"/var/lib/sluice-hub", r.HubDir, "systemctl reload sluice-hub", fmt.Sprint("kill -HUP ", r.Hub.PID()))
	rig.Run(t, r.Script(withoutSudo+reload)).OK()
	r.Hub.AwaitLog(`"changed":["max_key_ttl"]`)
}

func TestARestoreThatHoldsLinksRuns(t *testing.T) {
	r := startFleet(t)
	r.Enroll("host-9")
	backup := r.Path("hub.tar")
	rig.Run(t, r.Daemon("sluice-hub", "backup", "--state-dir", r.HubDir, backup)).OK()
	r.Hub.Stop().OK()

	restored := filepath.Join(testkit.TempDir(t), "hub")
	block := manual.Adapt(t, manual.Block(t, "docs/operating/backup.md", "--hold-links"),
		"/var/lib/sluice-hub", restored, "/backups/hub.tar", backup)
	restore, admit, _ := strings.Cut(block, "sudo systemctl start sluice-hub\n")
	rig.Run(t, r.Script(withoutSudo+restore)).OK()
	rig.Launch(t, r.Daemon("sluice-hub", "serve", "--state-dir", restored)).AwaitLog(`"serving"`)
	rig.Contains(t, r.Sluice("provider", "ls", "--state", "held").OK().Stdout, "host-1", "host-9")

	rig.Run(t, r.Script(admit)).OK()
	r.Sluice("cat", "job-7@host-1:/outputs/result").OK()
	rig.Contains(t, r.Sluice("provider", "ls", "--state", "revoked").OK().Stdout, "host-9")
}
