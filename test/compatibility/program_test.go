//go:build releases

package compatibility

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// TestAProgramOutlivesItsRelease builds testdata/program with a release's packages and with today's,
// and runs both builds against today's hub and agent.
func TestAProgramOutlivesItsRelease(t *testing.T) {
	eachRelease(t, func(t *testing.T, release, today version) {
		for _, library := range []version{release, today} {
			t.Run("library="+library.name, func(t *testing.T) {
				program := buildProgram(t, "testdata/program", library)
				r := rig.Start(t, rig.Options{})
				cmd := rig.Command(program, []string{"SLUICE_CONFIG=" + r.ClientConfigFile()})
				cmd.Dir = r.Dir
				if got, want := rig.Run(t, cmd).OK().Stdout, testkit.ReadFile(t, "testdata/program/output.txt"); got != want {
					t.Errorf("the program printed\n%s\nwant\n%s", got, want)
				}
			})
		}
		t.Run("its own example compiles", func(t *testing.T) {
			buildProgram(t, filepath.Join(release.source, "examples", "job"), today)
		})
	})
}

// buildProgram builds a main package in a module of its own, where it can use only what is public.
func buildProgram(t *testing.T, source string, library version) (program string) {
	t.Helper()
	const module = "example.com/sluice"
	dir := testkit.TempDir(t)
	testkit.Must(t, os.CopyFS(dir, os.DirFS(source)))
	// The library's own requirements and sums spare the build any search for versions.
	goMod := strings.Replace(
		testkit.ReadFile(t, filepath.Join(library.source, "go.mod")),
		"module "+module,
		"module example.com/user",
		1,
	)
	goMod += fmt.Sprintf("\nrequire %s v0.0.0\nreplace %s => %q\n", module, module, library.source)
	testkit.WriteFile(t, filepath.Join(dir, "go.mod"), goMod)
	testkit.WriteFile(t, filepath.Join(dir, "go.sum"), testkit.ReadFile(t, filepath.Join(library.source, "go.sum")))
	goBuild(t, dir, "-o", "program", ".")
	return filepath.Join(dir, "program")
}
