//go:build releases

package compatibility

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// released lists the commit of every release, oldest first.
var released = []string{
	"1900f14",
}

// version is a release, or today's code.
type version struct {
	name string
	// source is the root of its module, and bin the directory of its three programs.
	source, bin string
}

// eachRelease runs test for each release, beside the other tests.
func eachRelease(t *testing.T, test func(t *testing.T, release, today version)) {
	t.Parallel()
	today := version{"today", rig.ModuleDir(), rig.Bin(t)}
	for _, commit := range released {
		t.Run(commit, func(t *testing.T) {
			t.Parallel()
			test(t, buildRelease(t, commit), today)
		})
	}
}

// building keeps parallel tests from building one release twice.
var building sync.Mutex

// buildRelease returns a release from bin/releases, and builds it there if this is its first use.
func buildRelease(t *testing.T, commit string) version {
	t.Helper()
	building.Lock()
	defer building.Unlock()
	cache := filepath.Join(rig.ModuleDir(), "bin", "releases")
	dir := filepath.Join(cache, commit)
	release := version{commit, filepath.Join(dir, "source"), filepath.Join(dir, "bin")}
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		testkit.Must(t, err)
		return release
	}

	git := testkit.NeedProgram(t, "git")
	testkit.Must(t, os.MkdirAll(cache, 0o755))
	// The release gets its name last, so that a build which was cut short is never taken for a whole one.
	draft, err := os.MkdirTemp(cache, "draft-")
	testkit.Must(t, err)
	defer os.RemoveAll(draft)
	archive := filepath.Join(draft, "source.tar")
	archived := rig.Run(
		t,
		rig.Command(git, nil, "-C", rig.ModuleDir(), "archive", "--prefix=source/", "-o", archive, commit),
	)
	if archived.Exit != 0 {
		testkit.Lacks(t, "it needs a git clone that has the commit "+commit+": "+archived.Stderr)
	}
	rig.Run(t, rig.Command("tar", nil, "-xf", archive, "-C", draft)).OK()
	testkit.Must(t, os.Remove(archive))
	goBuild(t, filepath.Join(draft, "source"), "-tags", "nobadger,nomysql,nopgx", "-o", "../bin/", "./cmd/...")
	testkit.Must(t, os.Rename(draft, dir))
	return release
}

// goBuild does not use rig.Run, because a first build can take longer than that waits for a program.
func goBuild(t *testing.T, dir string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"build", "-trimpath", "-buildvcs=false"}, args...)...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%q in %s: %v\n%s", cmd.Args, dir, err, out)
	}
}
