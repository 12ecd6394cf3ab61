package api

import (
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

// startDevHub runs `sluice-hub dev --dir try` in a new directory, as the guides tell their reader to, and returns that
// directory.
func startDevHub(t *testing.T) string {
	dir := testkit.TempDir(t)
	rig.Launch(t, rig.Program(t, "sluice-hub", nil, "dev", "--dir", filepath.Join(dir, "try")))
	testkit.Eventually(
		t,
		"client.toml appears",
		func() bool { return rig.Exists(filepath.Join(dir, "try", "client.toml")) },
	)
	return dir
}

// Each page runs on a hub of its own, after the setup from the API guide. Its text blocks are the expected output.
func TestGuideRunsAsWritten(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"curl", "jq", "openssl", "tar"} {
		testkit.NeedProgram(t, program)
	}
	setup := manual.Block(t, "docs/guides/api.md", "sluice key create")
	for _, page := range manual.APIScripts() {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			script, want := setup, ""
			for _, block := range manual.Fences(t, page) {
				switch {
				case block.Text == setup:
				case block.Language == "sh":
					script += block.Text
				case block.Language == "text":
					want += block.Text
				case block.Language == "html": // TestBrowserOnAnotherOriginUsesTickets runs it.
				default:
					t.Errorf("nothing runs the page's %q block", block.Language)
				}
			}
			if r := rig.Run(t, rig.Shell(t, startDevHub(t), script)); r.Exit != 0 || r.Stdout != want {
				t.Errorf("the page exited %d and printed\n%s\nwant\n%s\nstderr:\n%s", r.Exit, r.Stdout, want, r.Stderr)
			}
		})
	}
}

func TestGoGuidesProgramRuns(t *testing.T) {
	t.Parallel()
	dir := startDevHub(t)
	program := filepath.Join(dir, "main.go")
	testkit.WriteFile(t, program, manual.Block(t, "docs/guides/go.md", "package main"))
	run := rig.Shell(t, rig.ModuleDir(), "SLUICE_CONFIG="+dir+"/try/client.toml go run "+program)
	rig.Equal(t, "the output", rig.Run(t, run).OK().Stdout, manual.Block(t, "docs/guides/go.md", "done 6"))
}

func TestGoGuidesExcerptsAreRunnableExamples(t *testing.T) {
	examples := testkit.ReadFile(t, filepath.Join(rig.ModuleDir(), "client", "example_test.go"))
	unindented := strings.ReplaceAll(examples, "\n\t", "\n")
	for _, block := range manual.Fences(t, "docs/guides/go.md") {
		isExcerpt := block.Language == "go" && !strings.HasPrefix(block.Text, "package main")
		if isExcerpt && !strings.Contains(unindented, block.Text) {
			t.Errorf("client/example_test.go does not have this block of the Go guide:\n%s", block.Text)
		}
	}
}
