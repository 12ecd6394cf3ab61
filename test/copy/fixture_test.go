package copy

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// world is a rig that subtests share.
type world struct {
	*rig.Rig
	t *testing.T
	// prepare, if set, changes each command of the client before it runs.
	prepare func(*exec.Cmd)
}

func start(t *testing.T, opts rig.Options) world {
	t.Parallel()
	return world{Rig: rig.Start(t, opts), t: t}
}

// site is one subtest's own sandbox and local directory.
type site struct {
	*testing.T
	world             world
	box, guest, local string
}

var sandboxes atomic.Int64

func (w world) newSite(t *testing.T) site {
	box := "box-" + strconv.FormatInt(sandboxes.Add(1), 10)
	s := site{T: t, world: w, box: box, guest: filepath.Join(w.Agent.Sandboxes, box), local: testkit.TempDir(t)}
	s.must(os.Mkdir(s.guest, 0o755))
	return s
}

func (w world) run(name string, test func(site)) {
	w.t.Run(name, func(t *testing.T) { test(w.newSite(t)) })
}

func (s site) command(args ...string) *exec.Cmd {
	cmd := s.world.Command(args...)
	if cmd.Dir = s.local; s.world.prepare != nil {
		s.world.prepare(cmd)
	}
	return cmd
}

func (s site) sluice(args ...string) rig.Result {
	s.Helper()
	return rig.Run(s, s.command(args...))
}

// unpack pipes an archive into the sandbox's dst.
func (s site) unpack(archive []byte, dst string, flags ...string) rig.Result {
	s.Helper()
	cmd := s.command(append([]string{"cp", "--json", "-", s.box + ":" + dst}, flags...)...)
	cmd.Stdin = bytes.NewReader(archive)
	return rig.Run(s, cmd)
}

// shell runs a script in dir, which needs the named programs, and returns its output.
func (s site) shell(dir, script string, programs ...string) []byte {
	s.Helper()
	for _, program := range programs {
		testkit.NeedProgram(s, program)
	}
	cmd := rig.Command("/bin/sh", []string{"LC_ALL=C.UTF-8"}, "-ec", script)
	cmd.Dir = dir
	return []byte(rig.Run(s, cmd).OK().Stdout)
}

func (s site) must(err error) {
	s.Helper()
	testkit.Must(s, err)
}

func (s site) stat(path ...string) *syscall.Stat_t {
	s.Helper()
	info, err := os.Lstat(filepath.Join(path...))
	s.must(err)
	return info.Sys().(*syscall.Stat_t)
}

func (s site) hasMode(want fs.FileMode, path ...string) {
	s.Helper()
	if got := s.stat(path...).Mode & 0o7777; got != uint32(want) {
		s.Errorf("%s has mode %04o, want %04o", filepath.Join(path...), got, uint32(want))
	}
}

// ownedBy checks root and all below it.
func (s site) ownedBy(root string, uid, gid uint32) {
	s.Helper()
	for name := range testkit.Snap(s, root) {
		if st := s.stat(root, name); st.Uid != uid || st.Gid != gid {
			s.Errorf("%s belongs to %d:%d, want %d:%d", name, st.Uid, st.Gid, uid, gid)
		}
	}
}

// skipped checks that a command with --json succeeded with these skips, each
// written "path:reason", and warned of them.
func (s site) skipped(result rig.Result, want ...string) {
	s.Helper()
	var got []string
	receipt := result.OK().Receipt()
	for _, skip := range receipt.Skipped {
		got = append(got, skip.Path+":"+string(skip.Reason))
		if !strings.Contains(result.Stderr, copywork.Printable(skip.Path)) {
			s.Errorf("stderr does not mention %q:\n%s", skip.Path, result.Stderr)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) || receipt.SkippedTotal != int64(len(want)) {
		s.Errorf("skipped %d: %q, want %q", receipt.SkippedTotal, got, want)
	}
}

// trip is a site with a direction: from the directory src to the directory dst.
type trip struct {
	site
	src, dst string
	out      bool
}

func (s site) inward() trip  { return trip{s, s.local, s.guest, false} }
func (s site) outward() trip { return trip{s, s.guest, s.local, true} }

func (w world) bothWays(name string, test func(trip)) {
	w.run(name+"/in", func(s site) { test(s.inward()) })
	w.run(name+"/out", func(s site) { test(s.outward()) })
}

// cpArgs writes paths, which are sources and then a destination, as cp takes them.
func (t trip) cpArgs(paths []string, flags ...string) []string {
	args := append([]string{"cp", "--json"}, flags...)
	for i, path := range paths {
		if isSource := i < len(paths)-1; isSource == t.out {
			args = append(args, t.box+":/"+path)
		} else {
			args = append(args, "./"+path)
		}
	}
	return args
}

// cp takes its paths in one string, separated by spaces.
func (t trip) cp(paths string, flags ...string) rig.Result {
	t.Helper()
	return t.sluice(t.cpArgs(strings.Split(paths, " "), flags...)...)
}

// arrived checks that the two sides' trees of this name are alike.
func (t trip) arrived(name string) {
	t.Helper()
	testkit.Same(t, testkit.Snap(t, filepath.Join(t.dst, name)), testkit.Snap(t, filepath.Join(t.src, name)))
}
