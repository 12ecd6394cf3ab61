package copy

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

const smallLimits = "\n[limits]\nmax_bytes = \"1MiB\"\nmax_entries = 20\nmax_depth = 5\nmax_path_bytes = 100\n"

// eachLimitRefuses holds trees to smallLimits, whichever side has them.
func eachLimitRefuses(r *rig.Rig) {
	var many []string
	for i := range 21 {
		many = append(many, fmt.Sprintf("d/%d=", i))
	}
	for _, c := range []struct {
		limit, source string
		layout        []string
	}{
		{"max_bytes", "f", []string{"f=" + strings.Repeat("x", 1<<20+1)}},
		{"max_bytes", "d", []string{"d/a=" + strings.Repeat("x", 1<<20), "d/b=x"}},
		{"max_entries", "d", many},
		{"max_depth", "d", []string{"d/1/2/3/4/5/6/"}},
		{"max_path_bytes", "d", []string{"d/" + strings.Repeat("n", 101) + "="}},
	} {
		bothWays(r, c.limit+" of "+c.source, func(t transfer) {
			treetest.Plant(t, t.src, c.layout...)
			t.cp(c.source+" new/x").Fails(1, copywork.LimitExceeded, c.limit)
			treetest.Holds(t, t.dst)
		})
	}
}

func TestTheAgentsLimits(t *testing.T) {
	r := start(t, rig.Options{AgentConfig: smallLimits})
	eachLimitRefuses(r)
	for _, compress := range []string{"gzip", "zstd"} {
		inWorkspace(r, "a bomb in "+compress, func(s workspace) {
			for i := range 16 {
				plantSparse(s, filepath.Join(s.Local, fmt.Sprint(i)), 512<<10)
			}
			s.unpack(s.shell(s.Local, "tar -c . | "+compress, "tar", compress), "/new").
				Fails(1, copywork.LimitExceeded, "max_bytes")
			treetest.Holds(s, s.Guest)
		})
	}
}

func TestTheClientsLimits(t *testing.T) {
	r := start(t, rig.Options{})
	config := r.Path("limited.toml")
	testkit.WriteFile(t, config, testkit.ReadFile(t, r.ClientConfigFile())+smallLimits)
	r.Prepare = func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "SLUICE_CONFIG="+config) }
	eachLimitRefuses(r)
}

func TestDefaultLimits(t *testing.T) {
	r := start(t, rig.Options{})
	bothWays(r, "a huge sparse file is refused unread", func(t transfer) {
		plantSparse(t, filepath.Join(t.src, "d/huge"), 256<<30+1)
		t.cp("d d").Fails(1, copywork.LimitExceeded, "max_bytes")
		t.cp("d/huge huge").Fails(1, copywork.LimitExceeded, "max_bytes")
		treetest.Holds(t, t.dst)
	})
	inWorkspace(r, "so is a huge sparse entry", func(s workspace) {
		plantSparse(s, filepath.Join(s.Local, "huge"), 256<<30+1)
		for _, format := range []string{"gnu", "posix"} {
			s.unpack(s.shell(s.Local, "tar -cS . --format="+format, "tar"), "/new").Fails(1, copywork.LimitExceeded, "max_bytes")
		}
		treetest.Holds(s, s.Guest)
	})
	inWorkspace(r, "the deepest and longest path makes the round trip", func(s workspace) {
		deepest := strings.Repeat("fifteen-letters/", 255) + "sixteen--letters"
		s.unpack(treetest.Tar(s, nil, deepest+"x="), "/d").Fails(1, copywork.LimitExceeded, "max_path_bytes")
		s.unpack(treetest.Tar(s, nil, strings.Repeat("d/", 256)+"f="), "/d").Fails(1, copywork.LimitExceeded, "max_depth")
		treetest.Holds(s, s.Guest)
		s.unpack(treetest.Tar(s, nil, deepest+"=bottom"), "/d").OK()
		s.outward().cp("d d").OK()
		if r := s.inward().cp("d ").OK().Receipt(); r.Files != 1 || r.Bytes != int64(len("bottom")) {
			s.Errorf("the receipt is %+v", r)
		}
	})
}
