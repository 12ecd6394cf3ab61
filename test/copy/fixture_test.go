package copy

import (
	"bytes"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestMain(m *testing.M) {
	rig.DefaultPropertyChecks(15)
	m.Run()
}

// start starts a rig for a test that runs in parallel with the others.
func start(t *testing.T, opts rig.Options) *rig.Rig {
	t.Parallel()
	return rig.Start(t, opts)
}

// workspace adds the helpers of this suite to a rig's workspace.
type workspace struct{ rig.Workspace }

func newWorkspace(t *testing.T, r *rig.Rig) workspace { return workspace{r.NewWorkspace(t)} }

// inWorkspace runs test as a subtest with a workspace of its own.
func inWorkspace(r *rig.Rig, name string, test func(workspace)) {
	r.InWorkspace(name, func(w rig.Workspace) { test(workspace{w}) })
}

// unpack pipes an archive into the sandbox's dst.
func (s workspace) unpack(archive []byte, dst string, flags ...string) rig.Result {
	s.Helper()
	cmd := s.Command(append([]string{"cp", "--json", "-", s.Box + ":" + dst}, flags...)...)
	cmd.Stdin = bytes.NewReader(archive)
	return rig.Run(s, cmd)
}

// shell runs a script in dir, which needs the named programs, and returns its output.
func (s workspace) shell(dir, script string, programs ...string) []byte {
	s.Helper()
	for _, program := range programs {
		testkit.NeedProgram(s, program)
	}
	cmd := rig.Command("/bin/sh", []string{"LC_ALL=C.UTF-8"}, "-ec", script)
	cmd.Dir = dir
	return []byte(rig.Run(s, cmd).OK().Stdout)
}

func (s workspace) hasMode(want fs.FileMode, path ...string) {
	s.Helper()
	if got := s.Stat(path...).Mode & 0o7777; got != uint32(want) {
		s.Errorf("%s has mode %04o, want %04o", filepath.Join(path...), got, uint32(want))
	}
}

// ownedBy checks root and all below it.
func (s workspace) ownedBy(root string, uid, gid uint32) {
	s.Helper()
	for name := range testkit.Snap(s, root) {
		if st := s.Stat(root, name); st.Uid != uid || st.Gid != gid {
			s.Errorf("%s belongs to %d:%d, want %d:%d", name, st.Uid, st.Gid, uid, gid)
		}
	}
}

// skipped checks that a command with --json succeeded with these skips, each
// written "path:reason", and warned of them.
func (s workspace) skipped(result rig.Result, want ...string) {
	s.Helper()
	receipt := result.OK().Receipt()
	for _, skip := range receipt.Skipped {
		if !strings.Contains(result.Stderr, copywork.Printable(skip.Path)) {
			s.Errorf("stderr does not mention %q:\n%s", skip.Path, result.Stderr)
		}
	}
	got := rig.Skips(receipt)
	slices.Sort(got)
	if !slices.Equal(got, want) || receipt.SkippedTotal != int64(len(want)) {
		s.Errorf("skipped %d: %q, want %q", receipt.SkippedTotal, got, want)
	}
}

// transfer is a workspace with a direction: from the directory src to the directory dst.
type transfer struct {
	workspace
	src, dst string
	out      bool
}

func (s workspace) inward() transfer { return transfer{workspace: s, src: s.Local, dst: s.Guest} }
func (s workspace) outward() transfer {
	return transfer{workspace: s, src: s.Guest, dst: s.Local, out: true}
}

// bothWays runs test once as a copy in and once as a copy out.
func bothWays(r *rig.Rig, name string, test func(transfer)) {
	inWorkspace(r, name+"/in", func(s workspace) { test(s.inward()) })
	inWorkspace(r, name+"/out", func(s workspace) { test(s.outward()) })
}

// cpArgs writes paths, which are sources and then a destination, as cp takes them.
func (t transfer) cpArgs(paths []string, flags ...string) []string {
	args := append([]string{"cp", "--json"}, flags...)
	for i, path := range paths {
		if isSource := i < len(paths)-1; isSource == t.out {
			args = append(args, t.Box+":/"+path)
		} else {
			args = append(args, "./"+path)
		}
	}
	return args
}

// cp takes its paths in one string, separated by spaces.
func (t transfer) cp(paths string, flags ...string) rig.Result {
	t.Helper()
	return t.Sluice(t.cpArgs(strings.Split(paths, " "), flags...)...)
}

// arrived checks that the two sides' trees of this name are alike.
func (t transfer) arrived(name string) {
	t.Helper()
	testkit.Same(t, testkit.Snap(t, filepath.Join(t.dst, name)), testkit.Snap(t, filepath.Join(t.src, name)))
}
