package storage

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// disk is an ext4 on a loop device.
type disk struct {
	t          *testing.T
	image, dir string
}

func newDisk(t *testing.T, mkfsOptions ...string) disk {
	d := disk{t, filepath.Join(testkit.TempDir(t), "image"), testkit.TempDir(t)}
	args := append(mkfsOptions, "-q", "-b", "4096", d.image, "64M")
	rig.Run(t, exec.Command(testkit.NeedProgram(t, "mkfs.ext4"), args...)).OK()
	d.mount()
	t.Cleanup(func() { _ = unix.Unmount(d.dir, unix.MNT_DETACH) })
	return d
}

// mount switches off what would let ext4 cover for a missing fsync: its timed
// commit, and its flush of a file that is renamed over another.
func (d disk) mount() {
	result := rig.Run(d.t, exec.Command("mount", "-o", "loop,commit=600,noauto_da_alloc", d.image, d.dir))
	if result.Exit != 0 {
		testkit.Lacks(d.t, "it needs a loop device: "+result.Stderr)
	}
}

func (d disk) with(use func(fd int) error) {
	dir, err := os.Open(d.dir)
	testkit.Must(d.t, err)
	defer dir.Close()
	testkit.Must(d.t, use(int(dir.Fd())))
}

// cut drops all that has not been synced, as a power cut does.
func (d disk) cut() {
	const shutdown, withoutFlush = 0x8004587d, 2
	d.with(func(fd int) error { return unix.IoctlSetPointerInt(fd, shutdown, withoutFlush) })
}

// fixture has each party on a disk of its own, so that no fsync helps another's.
type fixture struct {
	*rig.Rig
	disks []disk
	local string
}

func newFixture(t *testing.T) *fixture {
	hub, spool, state, guest, local := newDisk(t), newDisk(t), newDisk(t), newDisk(t), newDisk(t)
	s := &fixture{disks: []disk{hub, spool, state, guest, local}, local: local.dir}
	testkit.Must(t, os.Symlink(spool.dir, filepath.Join(hub.dir, "spool")))
	s.Rig = rig.Start(t, rig.Options{HubDir: hub.dir, Crashpoints: true, NoAgent: true})
	s.SetUpAgent(state.dir, guest.dir)
	for _, d := range s.disks {
		d.with(unix.Syncfs)
	}
	s.Agent.Start()
	testkit.WriteFile(t, s.Path("small"), "small")
	testkit.WriteFile(t, s.Path("large"), testkit.NoiseString(1, 2<<20))
	for version, names := range map[string][]string{"v1": {"a", "sub/b", "sub/deep/c"},
		"v2": {"a", "sub/b", "sub/new/d"}} {
		for _, name := range names {
			testkit.WriteFile(t, s.Path(version+"/"+name), strings.Repeat(version+name, 1000))
		}
		testkit.Must(t, os.Symlink("a", s.Path(version+"/link")))
	}
	return s
}

// cutPower cuts every disk, kills both daemons, and mounts the disks again.
func (s *fixture) cutPower() {
	for _, d := range s.disks {
		d.cut()
	}
	s.Hub.Kill()
	s.Agent.Kill()
	for _, d := range s.disks {
		testkit.Must(s.T, unix.Unmount(d.dir, 0))
		d.mount()
	}
}

func (s *fixture) restart() {
	s.StartHub()
	s.Agent.Start()
}

// contents is a snapshot without the times of directories, which are not synced for
// a parent that only gained or lost a name.
func contents(t testing.TB, root string) testkit.Snapshot {
	snap := testkit.Snap(t, root).Below()
	for path, description := range snap {
		if mode, _, _ := strings.Cut(description, " "); strings.HasPrefix(mode, fs.ModeDir.String()[:1]) {
			snap[path] = mode
		}
	}
	return snap
}

func TestDoneSurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		s := newFixture(t)
		for _, command := range []string{
			"cp small box:/new/parents/file", "cp large box:/new/parents/file", "cp v1 box:/tree", "cp v2/. box:/tree",
			"cp --replace v1/. box:/tree",
			"mv box:/new/parents/file box:/tree/sub/", "mkdir box:/made/too", "rm -r box:/new",
			"cp box:/tree " + s.local + "/a/tree", "cp box:/tree/sub/file " + s.local + "/a/tree/a",
		} {
			receipt := s.Sluice(append(strings.Fields(command), "--json")...).OK().Receipt()
			guest, local := contents(t, s.Box), contents(t, s.local)
			s.cutPower()
			// Look before the agent is back: done means that nothing is left to do.
			testkit.Same(t, contents(t, s.Box), guest)
			testkit.Same(t, contents(t, s.local), local)
			s.StartHub()
			if after := s.Sluice("work", "show", "--json", receipt.ID).OK().Receipt(); after.State != receipt.State {
				t.Errorf("the work is %s", after.State)
			}
			if s.Agent.Start(); t.Failed() {
				t.Fatalf("after %q", command)
			}
		}

		// The control: a cut that loses nothing would let every case above pass.
		s.Sluice("cp", "--no-fsync", "large", "box:/waived").OK()
		s.cutPower()
		waived := filepath.Join(s.Box, "waived")
		if rig.Exists(waived) && testkit.Digest(t, waived) == testkit.Digest(t, s.Path("large")) {
			t.Error("a copy without fsync survived, so the cut shows nothing")
		}
	})
}

func TestStagedAndDetachedSurviveAPowerCut(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		s := newFixture(t)
		for _, source := range []string{"small", "large", "v1"} {
			s.Arm(t, "agent.begun")
			id := s.Sluice("cp", "--detach", source, "box:/").OK().Line()
			s.AwaitStep(t, "agent.begun")
			s.cutPower()
			s.Release("agent.begun")
			s.restart()
			s.Sluice("work", "wait", id).OK()
			testkit.Same(t, testkit.Snap(t, filepath.Join(s.Box, source)), testkit.Snap(t, s.Path(source)))

			id = s.Sluice("cp", "--detach", "box:/"+source).OK().Line()
			s.cutPower()
			s.StartHub()
			s.Sluice("work", "get", id, "back/"+source).OK()
			testkit.Same(t, testkit.Snap(t, s.Path("back/"+source)), testkit.Snap(t, s.Path(source)))
			s.Agent.Start()
		}
	})
}

// Between the journaled plan and the receipt, the sandbox's disk and the queue's may
// each have got further than the other.
func TestAPowerCutWhilePublishingIsFinished(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		s := newFixture(t)
		s.Sluice("cp", "v1", "box:/tree").OK()
		for i, step := range []string{"agent.planned", "tree.renamed", "agent.published", "agent.recorded"} {
			source := []string{"v2", "v1"}[i%2]
			s.Arm(t, step)
			id := s.Sluice("cp", "--detach", "--replace", source+"/.", "box:/tree").OK().Line()
			s.AwaitStep(t, step)
			s.cutPower()
			s.Release(step)
			s.restart()
			s.Sluice("work", "wait", id).OK()
			testkit.Same(t, testkit.Snap(t, filepath.Join(s.Box, "tree")), testkit.Snap(t, s.Path(source)))
			if names, _ := os.ReadDir(s.Box); len(names) != 1 {
				t.Errorf("after a cut at %s, the sandbox has %v", step, names)
			}
		}
	})
}
