package storage

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestARestoredHubReplaysNothing(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true})
	hub := func(args ...string) rig.Result {
		return rig.Run(t, r.Daemon("sluice-hub", append(args, "--state-dir", r.HubDir)...))
	}
	testkit.WriteFile(t, filepath.Join(r.Box, "file"), "content")
	done := r.Sluice("cp", "--json", "box:/file", "file").OK().Receipt()
	tickets := map[string]string{
		http.MethodPut: r.Sluice("ticket", "put", "box:/upload").OK().Line(),
		http.MethodGet: r.Sluice("ticket", "get", "box:/file").OK().Line(),
	}
	link, _, _ := strings.Cut(tickets[http.MethodGet], "?")
	r.Sluice("work", "wait", filepath.Base(link)).OK()
	backup := r.Path("backup.tar")
	id, path := publishUnreported(t, r, func() { hub("backup", backup).OK() })
	if strings.Contains(testkit.ReadFile(t, backup), r.Config.Key) {
		t.Error("the backup has an API key in the clear")
	}
	r.Hub.Stop().OK()
	hub("restore", backup).Fails(1, copywork.Conflict, "holds a hub already")

	clientConfig := testkit.ReadFile(t, r.ClientConfigFile())
	testkit.Must(t, os.RemoveAll(r.HubDir))
	if restored := hub(
		"restore",
		backup,
	).OK(); !strings.Contains(restored.Stderr, "Repeat those changes") ||
		!strings.Contains(restored.Stdout, "failed: 2") {
		t.Errorf("restore printed:\n%s%s", restored.Stdout, restored.Stderr)
	}
	testkit.WriteFile(t, r.ClientConfigFile(), clientConfig)
	r.StartHub()
	r.Agent.Start()

	r.Sluice("work", "wait", id).Fails(1, copywork.OutcomeUnknown, "restored")
	r.Sluice("work", "wait", done.ID).OK()
	for method, link := range tickets {
		req, err := http.NewRequest(method, link, nil)
		testkit.Must(t, err)
		resp, err := r.HTTP().Do(req)
		testkit.Must(t, err)
		if testkit.Must(t, resp.Body.Close()); resp.StatusCode != http.StatusNotFound {
			t.Errorf("%s with a ticket from before the restore: %s", method, resp.Status)
		}
	}
	if r.Sluice("mkdir", "box:/serving").OK(); rig.Exists(path) {
		t.Error("the work ran again")
	}
}

func TestADamagedBackupLeavesNothing(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	backup := r.Path("backup.tar")
	inside := func(name string) rig.Result {
		return rig.Run(t, r.Daemon("sluice-hub", "backup", "--state-dir", r.HubDir, filepath.Join(r.HubDir, name)))
	}
	for _, own := range []string{"hub.db", "hub.db-wal", "audit.log", "ca/root.key"} {
		inside(own).Fails(1, copywork.Conflict, own)
	}
	inside("nightly.tar").OK()
	inside("nightly.tar").OK()
	rig.Run(t, r.Daemon("sluice-hub", "backup", "--state-dir", r.HubDir, backup)).OK()
	whole := testkit.ReadFile(t, backup)
	for _, damaged := range []string{"", "not a tar", whole[:len(whole)/2],
		strings.Replace(whole, "CREATE TABLE", "CREATE TABLF", 1)} {
		testkit.WriteFile(t, backup, damaged)
		rig.Run(t, r.Daemon("sluice-hub", "restore", "--state-dir", r.Path("restored"), backup)).
			Fails(1, copywork.BadArchive, backup)
		if rig.Exists(r.Path("restored")) {
			t.Fatal("a refused restore left a directory")
		}
	}
}

func TestAdminKeyRecoversAccessWhileTheHubRuns(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	r.Sluice("key", "revoke", strings.Split(r.Config.Key, "_")[2]).OK()
	r.Sluice("key", "ls").Fails(1, copywork.Unauthenticated, "revoked")
	r.SluiceAs(rig.Run(t, r.Daemon("sluice-hub", "admin-key", "--state-dir", r.HubDir)).OK().Line(), "key", "ls").OK()
}

func TestABackupGoesToStdoutIfThatCanTakeIt(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	backUpTo := func(stdout *os.File, flags ...string) rig.Result {
		cmd := r.Daemon("sluice-hub", append([]string{"backup", "--state-dir", r.HubDir, "-"}, flags...)...)
		if stdout != nil {
			cmd.Stdout = stdout
		}
		return rig.Run(t, cmd)
	}
	testkit.WriteFile(t, r.Path("backup.tar"), backUpTo(nil).OK().Stdout)
	rig.Run(t, r.Daemon("sluice-hub", "restore", "--state-dir", r.Path("restored"), r.Path("backup.tar"))).OK()

	backUpTo(nil, "--json").Fails(2, copywork.InvalidRequest, "--json")
	_, terminal := rig.Terminal(t)
	backUpTo(terminal).Fails(2, copywork.InvalidRequest, "terminal")

	reader, writer, err := os.Pipe()
	testkit.Must(t, err)
	defer writer.Close()
	testkit.Must(t, reader.Close())
	cut := backUpTo(writer)
	rig.Equal(t, "the exit status without a reader", cut.Exit, 1)
	rig.Contains(t, cut.Stderr, "broken pipe")
	snapshots, err := filepath.Glob(filepath.Join(r.HubDir, ".backup-*"))
	testkit.Must(t, err)
	rig.Equal(t, "the number of snapshots that are left", len(snapshots), 0)
}
