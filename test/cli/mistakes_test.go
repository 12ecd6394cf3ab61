package cli

import (
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestEachMistakeGetsItsCodeAndARemedy(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	r.Enroll("away")
	testkit.WriteFile(t, r.Path("small"), "x")
	testkit.WriteFile(t, r.Path("large"), testkit.NoiseString(1, 2<<20))
	testkit.WriteFile(t, r.Path("typo.toml"), "url = \"https://localhost\"\nkye = \"hunter2\"\n")
	before := testkit.Snap(t, r.Dir).Below()

	for _, c := range []struct {
		name, env, args string
		exit            int
		code            copywork.Code
		says            string
	}{
		{"missing local source", "", "cp nope box@host:/", 1, copywork.NotFound, "nope"},
		{"missing guest source", "", "cp box@host:/nope small", 1, copywork.NotFound, "box:/nope"},
		{"unknown sandbox", "", "cp small nope@host:/", 1, copywork.SandboxNotFound, "sluice sandbox ls"},
		{"unknown sandbox, large file", "", "cp large nope@host:/", 1, copywork.SandboxNotFound, "sluice sandbox ls"},
		{"unknown provider", "", "cp small box@nope:/", 1, copywork.SandboxNotFound, "sluice provider ls"},
		{"two providers", "", "cp small box:/", 1, copywork.SandboxAmbiguous, "box@PROVIDER"},
		{"offline provider", "", "cp --wait 50ms large box@away:/", 75, copywork.ProviderOffline, "--wait"},
		{"wrong key", "SLUICE_KEY=" + r.Config.Key + "x", "cp small box@host:/", 1, copywork.Unauthenticated, "SLUICE_KEY"},
		{"hub down", "SLUICE_URL=https://127.0.0.1:" + testkit.FreePort(t), "cp large box@host:/", 75,
			copywork.HubUnreachable, "sluice-hub is running"},
		{"plaintext", "SLUICE_URL=http://127.0.0.1:1", "sandbox ls", 1, copywork.InvalidRequest, "https://"},
		{"no config", "SLUICE_CONFIG=", "sandbox ls", 1, copywork.InvalidRequest, "SLUICE_CONFIG"},
		{"mistyped config key", "SLUICE_CONFIG=typo.toml", "sandbox ls", 1, copywork.InvalidRequest,
			`line 2: unknown key "kye"`},
		{"dot dot", "", "cp small box@host:/a/../b", 1, copywork.InvalidPath, `".."`},
		{"both local", "", "cp small large", 2, copywork.InvalidRequest, "SANDBOX:PATH"},
		{"unknown flag", "", "cp --nope small box:/", 2, copywork.InvalidRequest, "--nope"},
		{"unknown command", "", "provider lst", 2, copywork.InvalidRequest, `"ls"`},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := r.Command(append(strings.Fields(c.args), "--json")...)
			cmd.Env = append(cmd.Env, strings.Fields(c.env)...)
			result := rig.Run(t, cmd).Fails(c.exit, c.code, c.says)
			got := rig.Decode[struct {
				Error struct {
					Code      copywork.Code
					Remedy    string
					Retryable bool
				}
			}](t, result.Stdout).Error
			if got.Code != c.code || got.Remedy == "" || got.Retryable != (c.exit == 75) {
				t.Errorf("stdout: %s", result.Stdout)
			}
			if all := result.Stdout + result.Stderr; strings.Contains(all, "hunter2") || strings.Contains(all, r.Config.Key) {
				t.Errorf("a secret is shown: %s", all)
			}
		})
	}
	testkit.Same(t, testkit.Snap(t, r.Dir).Below(), before)
	testkit.Same(t, testkit.Snap(t, r.Box).Below(), nil)
}
