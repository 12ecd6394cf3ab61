package sync

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// TestMain fixes the property test's seed. -rapid.seed and -rapid.checks override it.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "12", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// world is a rig that subtests share.
type world struct {
	*rig.Rig
	t *testing.T
	// prepare, if set, changes each command of the client before it runs.
	prepare func(*exec.Cmd)
}

func start(t *testing.T, opts rig.Options) world { return world{Rig: rig.Start(t, opts), t: t} }

// trip is a source and a destination, of which one is the /dir of a sandbox of its own.
type trip struct {
	*testing.T
	world    world
	in       bool
	box      string
	src, dst string
}

var sandboxes atomic.Int64

func (w world) newTrip(t *testing.T, in bool) trip {
	box := "box-" + strconv.FormatInt(sandboxes.Add(1), 10)
	p := trip{t, w, in, box, filepath.Join(testkit.TempDir(t), "dir"), filepath.Join(w.Agent.Sandbox(box), "dir")}
	if !in {
		p.src, p.dst = p.dst, p.src
	}
	p.must(os.Mkdir(p.src, 0o755))
	return p
}

func (w world) bothWays(name string, test func(trip)) {
	w.t.Run(name+"/in", func(t *testing.T) { test(w.newTrip(t, true)) })
	w.t.Run(name+"/out", func(t *testing.T) { test(w.newTrip(t, false)) })
}

func (t trip) must(err error) {
	t.Helper()
	testkit.Must(t, err)
}

func (t trip) command(flags ...string) *exec.Cmd {
	ends := []string{t.box + ":/dir", t.dst}
	if t.in {
		ends = []string{t.src, t.box + ":/dir"}
	}
	cmd := t.world.Command(slices.Concat([]string{"sync"}, ends, flags)...)
	if t.world.prepare != nil {
		t.world.prepare(cmd)
	}
	return cmd
}

func (t trip) run(flags ...string) rig.Result {
	t.Helper()
	return rig.Run(t, t.command(flags...))
}

// sync must succeed.
func (t trip) sync(flags ...string) copywork.Receipt {
	t.Helper()
	return t.run(append(flags, "--json")...).OK().Receipt()
}

// refuses checks that a sync fails, and leaves the destination as it was.
func (t trip) refuses(code copywork.Code, text string, flags ...string) {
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
func (t trip) plant(src, dst string) {
	t.Helper()
	treetest.Plant(t, t.src, strings.Fields(src)...)
	t.must(os.MkdirAll(t.dst, 0o755))
	treetest.Plant(t, t.dst, strings.Fields(dst)...)
	for _, path := range testkit.Snap(t, t.dst).Paths() {
		t.setTime(filepath.Join(t.dst, path), time.Unix(1e9, 0))
	}
}

func (t trip) setTime(path string, to time.Time) {
	ts := unix.NsecToTimespec(to.UnixNano())
	t.must(unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{ts, ts}, unix.AT_SYMLINK_NOFOLLOW))
}

func (t trip) holds(layout string) {
	t.Helper()
	treetest.Holds(t, t.dst, strings.Fields(layout)...)
}

// matches compares names, types, bytes, modes and times.
func (t trip) matches() {
	t.Helper()
	testkit.Same(t, testkit.Snap(t, t.dst).Below(), testkit.Snap(t, t.src).Below())
}

// counted checks a receipt. Each skip is "path:reason".
func (t trip) counted(r copywork.Receipt, files, deleted int64, skips ...string) {
	t.Helper()
	var skipped []string
	for _, s := range r.Skipped {
		skipped = append(skipped, s.Path+":"+string(s.Reason))
	}
	if slices.Sort(skipped); r.Files != files || r.Deleted != deleted || !slices.Equal(skipped, skips) || r.SkippedTotal != int64(len(skips)) {
		t.Errorf("got %d files, %d deleted and the skips %q; want %d, %d and %q", r.Files, r.Deleted, skipped, files, deleted, skips)
	}
}

func (t trip) stat(path string) (st unix.Stat_t) {
	t.Helper()
	t.must(unix.Lstat(path, &st))
	return st
}
