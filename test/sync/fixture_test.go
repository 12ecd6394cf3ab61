package sync

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

func TestMain(m *testing.M) {
	rig.DefaultPropertyChecks(12)
	m.Run()
}

// transfer is the source and the destination of a sync. One is "dir" in the workspace's sandbox, and the
// other is "dir" in its local directory.
type transfer struct {
	rig.Workspace
	in       bool
	src, dst string
	// hop, if set, is between the client and the hub.
	hop *proxy.Proxy
}

func newTransfer(w rig.Workspace, in bool) transfer {
	t := transfer{Workspace: w, in: in, src: filepath.Join(w.Local, "dir"), dst: filepath.Join(w.Guest, "dir")}
	if !in {
		t.src, t.dst = t.dst, t.src
	}
	t.Must(os.Mkdir(t.src, 0o755))
	return t
}

// bothWays runs test once as a sync into a sandbox and once as a sync out of one.
func bothWays(r *rig.Rig, name string, test func(transfer)) {
	r.InWorkspace(name+"/in", func(w rig.Workspace) { test(newTransfer(w, true)) })
	r.InWorkspace(name+"/out", func(w rig.Workspace) { test(newTransfer(w, false)) })
}

func (t transfer) command(flags ...string) *exec.Cmd {
	ends := []string{t.Box + ":/dir", t.dst}
	if t.in {
		ends = []string{t.src, t.Box + ":/dir"}
	}
	cmd := t.Command(slices.Concat([]string{"sync"}, ends, flags)...)
	if t.hop != nil {
		cmd.Env = append(cmd.Env, "SLUICE_URL=https://"+t.hop.Addr)
	}
	return cmd
}

func (t transfer) run(flags ...string) rig.Result {
	t.Helper()
	return rig.Run(t, t.command(flags...))
}

// sync must succeed.
func (t transfer) sync(flags ...string) copywork.Receipt {
	t.Helper()
	return t.run(append(flags, "--json")...).OK().Receipt()
}

// refuses checks that a sync fails, and leaves the destination as it was.
func (t transfer) refuses(code copywork.Code, text string, flags ...string) {
	t.Helper()
	before := testkit.Snap(t, t.dst).Below()
	t.run(flags...).Fails(exitFor(code), code, text)
	testkit.Same(t, testkit.Snap(t, t.dst).Below(), before)
}

func exitFor(code copywork.Code) int {
	if code.Retryable() {
		return 75
	}
	return 1
}

// plant takes the layouts of both sides, each with spaces between its entries. The
// destination's files get a time that no file of the source has.
func (t transfer) plant(src, dst string) {
	t.Helper()
	treetest.Plant(t, t.src, strings.Fields(src)...)
	t.Must(os.MkdirAll(t.dst, 0o755))
	treetest.Plant(t, t.dst, strings.Fields(dst)...)
	for _, path := range testkit.Snap(t, t.dst).Paths() {
		rig.SetTime(t, filepath.Join(t.dst, path), time.Unix(1e9, 0))
	}
}

func (t transfer) holds(layout string) {
	t.Helper()
	treetest.Holds(t, t.dst, strings.Fields(layout)...)
}

// matches compares names, types, bytes, modes and times.
func (t transfer) matches() {
	t.Helper()
	testkit.Same(t, testkit.Snap(t, t.dst).Below(), testkit.Snap(t, t.src).Below())
}

// counted checks a receipt. Each skip is "path:reason".
func (t transfer) counted(r copywork.Receipt, files, deleted int64, skips ...string) {
	t.Helper()
	skipped := rig.Skips(r)
	slices.Sort(skipped)
	if r.Files != files || r.Deleted != deleted || !slices.Equal(skipped, skips) || r.SkippedTotal != int64(len(skips)) {
		t.Errorf("got %d files, %d deleted and the skips %q; want %d, %d and %q", r.Files, r.Deleted, skipped, files, deleted,
			skips)
	}
}
