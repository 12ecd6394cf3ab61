package lifecycle

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestKillAtEveryStep(t *testing.T) {
	atEveryStep(t, func(tr *trial) {
		victim, revive := tr.Agent.Process, tr.Agent.Start
		if strings.HasPrefix(tr.step, "hub.") {
			victim, revive = tr.Hub, tr.StartHub
		}
		victim.Kill()
		tr.Release(tr.step)
		// The agent does not stop with the hub, so only its own death stills the disk.
		if victim != tr.Hub && !tr.out || tr.committed() {
			tr.inspectAfterKill()
		}
		revive()
		r := tr.command.Wait().OK().Receipt()
		tr.requireHonest(r)
		if tr.name == "file" && r.SHA256 != testkit.Digest(tr.t, filepath.Join(tr.commandDir, "f")) {
			tr.t.Errorf("the receipt has the digest %s", r.SHA256)
		}
		// Look again once the agent has been offered all that the hub still has for it.
		testkit.Eventually(tr.t, "the agent answers", func() bool {
			_, err := tr.client.Stat(tr.t.Context(), tr.box.at("/"))
			return err == nil
		})
		tr.requireHonest(r)
	})
}

// inspectAfterKill checks that a guest sees nothing half done. If the change is there
// already, the guest leaves a mark that doing it again, or undoing it, would destroy.
func (tr *trial) inspectAfterKill() {
	switch seen := readFiles(tr.t, tr.disk).visible(); {
	case maps.Equal(seen, tr.after):
		mark := files{tr.mark: "the guest's own"}
		mark.write(tr.t, tr.disk)
		tr.after = tr.after.with(mark)
	case tr.step == "tree.merging":
		for path, content := range seen {
			if content != tr.before[path] && content != tr.after[path] {
				tr.t.Errorf("%s is neither old nor new", path)
			}
		}
	case !maps.Equal(seen, tr.before):
		tr.t.Errorf("the guest sees%v", seen)
	}
}

func TestEveryStepIsTried(t *testing.T) {
	tried := map[string]bool{}
	for _, sc := range scenarios() {
		for _, step := range sc.steps {
			tried[step] = true
		}
	}
	// These suites try the steps that need a sync, a bundle, a container or an enrollment, each by its name.
	var elsewhere strings.Builder
	for _, suite := range []string{"sync", "bundles", "containers", "fleet"} {
		files, _ := filepath.Glob(filepath.Join(rig.ModuleDir(), "test", suite, "*_test.go"))
		for _, file := range files {
			elsewhere.WriteString(testkit.ReadFile(t, file))
		}
	}
	named, call := map[string]bool{}, regexp.MustCompile(`\bcrash\.At\("?([^")]*)`)
	testkit.Must(t, filepath.WalkDir(rig.ModuleDir(), func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			for _, match := range call.FindAllStringSubmatch(testkit.ReadFile(t, path), -1) {
				if named[match[1]] = true; strings.Contains(elsewhere.String(), `"`+match[1]+`"`) {
					tried[match[1]] = true
				}
			}
		}
		return err
	}))
	if !maps.Equal(named, tried) {
		t.Errorf("the source has the steps\n%v\nand the scenarios pass\n%v", slices.Sorted(maps.Keys(named)),
			slices.Sorted(maps.Keys(tried)))
	}
}

func TestShippedBinariesHaveNoFaultInjection(t *testing.T) {
	t.Parallel()
	injects := func(path string) bool {
		binary, err := os.ReadFile(path)
		testkit.Must(t, err)
		return bytes.Contains(binary, []byte("SLUICE_CRASH_DIR"))
	}
	for _, name := range []string{"sluice", "sluice-agent", "sluice-hub"} {
		if injects(filepath.Join(rig.Bin(t), name)) {
			t.Errorf("%s has crash points", name)
		}
	}
	if !injects(start(t, settings{}).Agent.Command().Path) {
		t.Error("this test does not notice them even in the build that has them")
	}
}

// The agent has carried a merge out, but the hub has not heard when the agent dies.
func TestRestartLeavesAFinishedMergeAlone(t *testing.T) {
	t.Parallel()
	s := start(t, settings{})
	b := s.newBox()
	target := filepath.Join(files{"d/a": "old"}.write(t, b.dir), "d")
	files{"d/a": "new"}.write(t, s.Dir)
	s.Arm(t, "agent.finished")
	merge := begin(func() (copywork.Receipt, error) {
		return s.client.CopyIn(t.Context(), []string{s.Path("d")}, b.at("/"), client.Options{})
	})
	s.AwaitStep(t, "agent.finished")
	testkit.Must(t, os.Chmod(target, 0o700))
	testkit.Must(t, os.Chtimes(target, time.Time{}, time.Unix(1e9, 0)))
	want := testkit.Snap(t, b.dir)
	s.Agent.KillAndRestart()
	merge.succeeds(t)
	testkit.Same(t, testkit.Snap(t, b.dir), want)
}

// One work kills the agent whenever it is staged. Another is caught running at the
// first crashes, and would be at all of them if both always started together.
func TestBystanderOutlivesADeadlyWork(t *testing.T) {
	t.Parallel()
	s := start(t, settings{})
	safe, doomed := s.newBox(), s.newBox()
	files{"a": "a"}.write(t, safe.dir)
	s.Arm(t, "agent.staged")
	deadly, err := s.client.WriteFile(
		t.Context(),
		doomed.at("/f"),
		strings.NewReader("deadly"),
		client.Options{Detach: true},
	)
	testkit.Must(t, err)
	s.AwaitStep(t, "agent.staged")
	s.Arm(t, "agent.fenced")
	bystander, err := s.client.Move(t.Context(), safe.at("/a"), "/b", client.Options{Detach: true})
	testkit.Must(t, err)
	for crash := 1; crash <= 5; crash++ {
		s.AwaitStep(t, "agent.staged")
		if crash <= 2 {
			s.AwaitStep(t, "agent.fenced")
		} else { // a stat waits out the head start, by when the bystander would have begun
			_, err := s.client.Stat(t.Context(), s.newBox().at("/"))
			testkit.Must(t, err)
		}
		s.Agent.Kill()
		for _, step := range []string{"agent.staged", "agent.fenced"} {
			if s.Release(step); crash < 5 {
				s.Arm(t, step)
			}
		}
		s.Agent.Start()
	}
	s.Sluice("work", "wait", deadly.ID).Fails(1, copywork.Internal, "crashed 5 times")
	s.Sluice("work", "wait", bystander.ID).OK()
	requireFiles(t, safe.dir, files{"b": "a"})
	requireFiles(t, doomed.dir, files{})
}
