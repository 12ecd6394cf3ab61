package cli

import (
	"path/filepath"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestListsAndVariables(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	r.Agent.Sandbox("made-a-moment-ago")
	cmd := rig.Program(
		t,
		"sluice",
		[]string{"SLUICE_URL=" + r.URL, "SLUICE_KEY=" + r.Config.Key, "SLUICE_CA_FILE=" + r.CAFile()},
		"sandbox",
		"ls",
	)
	if got, want := rig.Run(t, cmd).
		OK().
		Stdout, "NAME               PROVIDER  SOURCE  STATE   POOL\nbox                host      dir     folder  -\n"+
		"made-a-moment-ago  host      dir     folder  -\n"; got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}

	home := testkit.TempDir(t)
	testkit.WriteFile(t, filepath.Join(home, "sluice", "client.toml"), testkit.ReadFile(t, r.ClientConfigFile()))
	online := func() bool {
		cmd := rig.Command(cmd.Path, []string{"XDG_CONFIG_HOME=" + home}, "provider", "ls", "--json")
		providers := rig.Decode[[]client.Provider](t, rig.Run(t, cmd).OK().Stdout)
		if len(providers) != 1 || providers[0].Name != "host" {
			t.Fatalf("providers: %+v", providers)
		}
		return providers[0].Online
	}
	if !online() {
		t.Error("the provider is listed as offline")
	}
	r.Agent.Stop().OK()
	testkit.Eventually(t, "the provider is listed as offline", func() bool { return !online() })
}
