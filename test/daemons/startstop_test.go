package daemons

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestDaemonsStopCleanlyAndFindEachOtherAgain(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	r.RestartHub()
	r.Sluice("mkdir", "box:/after-the-hub").OK()
	r.Agent.Stop().OK()
	waiting := rig.Launch(t, r.Command("mkdir", "box:/after-the-agent"))
	r.Agent.Start()
	waiting.Wait().OK()
	if got := testkit.Snap(t, r.Box).Paths(); len(got) != 2 {
		t.Errorf("the sandbox has %q", got)
	}
}

func TestDaemonsRefuseBadSetups(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	rig.Run(t, r.Agent.Command()).Fails(1, copywork.Conflict, "another agent", r.Agent.StateDir, "Stop it first")
	rig.Run(t, r.Daemon("sluice-hub", "serve", "--state-dir", r.HubDir)).Fails(1, copywork.Conflict, "another hub")
	rig.Run(t, r.Daemon("sluice-hub", "init", "--state-dir", r.Path("new"), "--host", "https://hub:1")).
		Fails(1, copywork.InvalidRequest, "--host")
	rig.Run(t, r.Daemon("sluice-hub", "serve", "--state-dir", r.Dir)).Fails(78, copywork.NotFound, "sluice-hub init")

	good, config := testkit.ReadFile(t, r.Agent.ConfigFile), filepath.Join(testkit.TempDir(t), "edited.toml")
	for _, c := range []struct {
		old, new string
		code     copywork.Code
		says     string
	}{
		{"state_dir", "state_dri", copywork.InvalidRequest, `unknown key "state_dri"`},
		{"path =", "pth =", copywork.InvalidRequest, "type, path"},
		{`"dir"`, `"folder"`, copywork.InvalidRequest, "source.type"},
		{r.Agent.Sandboxes, "sandboxes", copywork.InvalidRequest, "absolute"},
		{r.Agent.Sandboxes, r.Path("missing"), copywork.NotFound, r.Path("missing")},
		{r.Agent.StateDir, r.Dir, copywork.Unauthenticated, "sluice-agent enroll"},
	} {
		testkit.WriteFile(t, config, strings.Replace(good, c.old, c.new, 1))
		rig.Run(t, r.Daemon("sluice-agent", "run", "--config", config)).Fails(78, c.code, c.says)
	}
	for setting, says := range map[string]string{
		`api_listn = ":1"`: "api_listen", `public_url = "http://x"`: "https", `tls_cert = "x"`: "tls_key",
		`cors_origins = ["example.com"]`: "origin", "[limits]\nticket_ttl = \"soon\"": "duration",
	} {
		testkit.WriteFile(t, config, "host = \"localhost\"\n"+setting)
		rig.Run(t, r.Daemon("sluice-hub", "serve", "--state-dir", r.HubDir, "--config", config)).
			Fails(78, copywork.InvalidRequest, says)
	}

	r.Sluice("mkdir", "box:/still-serving").OK()
	r.Hub.Stop().OK()
	rig.Run(t, r.Daemon("sluice-hub", "init", "--state-dir", r.HubDir, "--host", "localhost")).
		Fails(1, copywork.Conflict, "holds a hub already")
	if _, err := os.Stat(r.Path("new")); err == nil {
		t.Error("a refused init left a directory")
	}
}
