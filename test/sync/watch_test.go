package sync

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// watch starts a watched sync, and waits for its first round.
func (t transfer) watch(flags ...string) *rig.Process {
	p := rig.Launch(t, t.command(append(flags, "--watch")...))
	p.AwaitLog("Watching")
	return p
}

// inSource runs a script in the source.
func (t transfer) inSource(script string) {
	t.Helper()
	rig.Run(t, rig.Shell(t, t.src, script)).OK()
}

// catchesUp waits until diff finds the two sides equal, apart from the names that are left out.
func (t transfer) catchesUp(watch *rig.Process, leftOut ...string) {
	t.Helper()
	args := []string{"-r", "--no-dereference", t.src, t.dst}
	for _, name := range leftOut {
		args = append(args, "-x", name)
	}
	diff := testkit.NeedProgram(t, "diff")
	testkit.Eventually(t, "the destination catches up", func() bool {
		if watch.Exited() {
			t.Fatalf("the watch has ended:\n%s", watch.Log())
		}
		return exec.CommandContext(t.Context(), diff, args...).Run() == nil
	})
}

func TestWatch(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	bothWays(r, "each kind of change arrives", func(t transfer) {
		t.plant("a=1 d/e/b=1", "x=0")
		watch := t.watch("--delete")
		for _, script := range []string{
			"echo saved >d/e/b.tmp; mv d/e/b.tmp d/e/b",
			"mkdir -p new/deep; echo 1 >new/deep/c; ln -s a link",
			"mv d moved",
			"echo again >>moved/e/b",
			"rm -r new a; mkdir a; echo file >new",
			"echo 1 >a/inside",
		} {
			t.inSource(script)
			t.catchesUp(watch)
		}
		watch.Signal(syscall.SIGINT)
		watch.Wait().OK()
		treetest.Holds(t, t.dst, "a/inside=1\n", "link->a", "moved/e/b=saved\nagain\n", "new=file\n")
	})
	bothWays(r, "a round compares only what has changed", func(t transfer) {
		t.plant("a=1 d/b=1 e/c=1", "")
		watch := t.watch("--delete")
		t.write(t.dst+"/e/c", "the destination's own edit")
		t.inSource("touch e; echo 2 >d/b")
		t.catchesUp(watch, "c")
		rig.Equal(t, "the file that no event named", testkit.ReadFile(t, t.dst+"/e/c"), "the destination's own edit")

		// A directory that the destination has lost comes back whole, and so does the destination itself.
		t.Must(os.RemoveAll(t.dst + "/e"))
		t.inSource("echo 2 >e/new")
		t.catchesUp(watch)
		t.Must(os.Rename(t.dst, t.dst+".old"))
		t.inSource("echo 2 >a")
		t.catchesUp(watch)
	})
	bothWays(r, "the filters apply, and new rules too", func(t transfer) {
		t.plant(".gitignore=build a.go=1 build/b.go=1", "")
		watch := t.watch("--gitignore", "--delete", "--include", "**/*.go")
		t.inSource("echo 1 >note; mkdir d; echo 1 >d/c.go")
		t.catchesUp(watch, "build", "note", ".gitignore")
		if rig.Exists(t.dst+"/build") || rig.Exists(t.dst+"/note") {
			t.Error("what the filters leave out has arrived")
		}
		t.inSource(": >.gitignore; mv d e")
		t.catchesUp(watch, "note", ".gitignore", "d")
		testkit.Eventually(t, "the moved file has gone", func() bool { return !rig.Exists(t.dst + "/d/c.go") })
	})
	bothWays(r, "a source that goes away ends it", func(t transfer) {
		t.plant("a=1", "")
		watch := t.watch("--delete")
		t.Must(os.Rename(t.src, t.src+".old"))
		watch.Wait().Fails(1, copywork.NotFound)
		t.holds("a=1")
	})
	bothWays(r, "an overflow", func(t transfer) {
		t.plant("a=1 b=1 d/lost=1", "")
		watch := t.watch()
		queued, err := strconv.Atoi(strings.TrimSpace(testkit.ReadFile(t, "/proc/sys/fs/inotify/max_queued_events")))
		t.Must(err)
		watcher := r.Agent.Process
		if t.in {
			watcher = watch
		}
		watcher.Pause()
		for i := range queued + 1 { // The kernel merges equal events that follow each other.
			t.Must(os.Chmod(t.src+[]string{"/a", "/b"}[i%2], 0o644))
		}
		t.write(t.src+"/d/lost", "no event tells of this")
		watcher.Signal(syscall.SIGCONT)
		t.catchesUp(watch)
	})
	r.InWorkspace("options that it cannot honour", func(w rig.Workspace) {
		result := newTransfer(w, true).run("--watch", "--detach")
		rig.Equal(w, "the exit code", result.Exit, 2)
		rig.Contains(w, result.Stderr, "--watch cannot be combined")
	})
}

func TestAWatchOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	in, out := newTransfer(r.NewWorkspace(t), true), newTransfer(r.NewWorkspace(t), false)
	in.plant("a=1", "")
	out.plant("a=1", "")
	watchIn, watchOut := in.watch(), out.watch()

	r.Hub.Kill()
	in.write(in.src+"/a", "without a hub")
	out.write(out.src+"/a", "without a hub")
	watchIn.AwaitLog("trying again")
	r.StartHub()
	in.catchesUp(watchIn)
	out.catchesUp(watchOut)

	r.Agent.Kill()
	in.write(in.src+"/b", "without an agent")
	out.write(out.src+"/b", "without an agent")
	r.Agent.Start()
	in.catchesUp(watchIn)
	out.catchesUp(watchOut)
}
