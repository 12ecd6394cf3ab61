package api

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

const guide = "docs/guides/api.md"

// fromGuide returns the block in a language, adapted.
func fromGuide(t *testing.T, language string, oldNew ...string) string {
	fences := manual.Fences(t, guide)
	return manual.Adapt(
		t,
		fences[slices.IndexFunc(fences, func(f manual.Fence) bool { return f.Language == language })].Text,
		oldNew...)
}

func TestGuideRunsAsWritten(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"curl", "jq", "openssl"} {
		testkit.NeedProgram(t, program)
	}
	dir := testkit.TempDir(t)
	var script, want string
	for _, b := range manual.Fences(t, guide) {
		switch b.Language {
		case "sh":
			script += b.Text
		case "text":
			want += b.Text
		case "html", "nginx", "toml", "go": // each has a test of its own
		default:
			t.Errorf("nothing runs the guide's %q block", b.Language)
		}
	}
	rig.Launch(t, rig.Program(t, "sluice-hub", nil, "dev", "--dir", filepath.Join(dir, "try")))
	testkit.Eventually(t, "client.toml appears", func() bool {
		_, err := os.Stat(filepath.Join(dir, "try", "client.toml"))
		return err == nil
	})
	if r := rig.Run(t, rig.Shell(t, dir, script)); r.Exit != 0 || r.Stdout != want {
		t.Errorf("the guide exited %d and printed\n%s\nwant\n%s\nstderr:\n%s", r.Exit, r.Stdout, want, r.Stderr)
	}
}

func TestGuidesGoIsARunnableExample(t *testing.T) {
	examples := testkit.ReadFile(t, filepath.Join(rig.ModuleDir(), "client", "example_test.go"))
	if !strings.Contains(strings.ReplaceAll(examples, "\n\t", "\n"), fromGuide(t, "go")) {
		t.Error("client/example_test.go does not have the guide's Go")
	}
}
