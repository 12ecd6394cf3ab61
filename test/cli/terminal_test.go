package cli

import (
	"regexp"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestProgressIsShownOnlyAtATerminal(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	testkit.WriteFile(t, r.Path("dir/file"), testkit.NoiseString(1, 3<<20))
	atTerminal := func(args ...string) string {
		screen, program := rig.Terminal(t)
		cmd := r.Command(args...)
		cmd.Stderr = program
		p := rig.Launch(t, cmd)
		testkit.Must(t, program.Close())
		var shown strings.Builder
		_, _ = screen.WriteTo(&shown) // it ends in EIO
		p.Wait().OK()
		return shown.String()
	}
	bar := regexp.MustCompile(`\d+%.* of 3\.0 MiB.*iB/s.* left`)
	for _, args := range [][]string{{"cp", "dir", "box:/"}, {"cp", "box:/dir", "back"}, {"cp", "box:/dir/file", "file"}} {
		if shown := atTerminal(args...); !bar.MatchString(shown) || !strings.Contains(shown, "Copied 1 file (3.0 MiB)") {
			t.Errorf("%q shows %q", args, shown)
		}
	}
	if shown := atTerminal("cp", "--quiet", "dir", "box:/"); shown != "" {
		t.Errorf("--quiet shows %q", shown)
	}
	if piped := r.Sluice("cp", "dir", "box:/").OK(); piped.Stdout != "" || strings.Contains(piped.Stderr, "\r") {
		t.Errorf("a pipe gets %q and %q", piped.Stdout, piped.Stderr)
	}
}
