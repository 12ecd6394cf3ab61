package storage

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/inject"
	"example.com/sluice/test/internal/rig"
)

// A small write whose caller waits skips two steps of the journal. docs/internals/reliability.md says why that is safe.

func TestASmallWriteTakesEffectOnceAcrossAPowerCut(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		s := newFixture(t)
		// At the last step the hub has the receipt, and the agent's queue still has only the plan.
		for _, step := range []string{"agent.planned", "tree.renamed", "agent.finished", "agent.reported"} {
			path := filepath.Join(s.Box, "file")
			testkit.WriteFile(t, s.Path("small"), step)
			s.Arm(t, step)
			write := rig.Launch(t, s.Command("cp", "small", "box:/file"))
			s.AwaitStep(t, step)
			s.cutPower()
			s.Release(step)
			// Once the rename is durable, the guest leaves a mark that a second write would destroy.
			want := step
			if step == "agent.reported" {
				testkit.Must(t, os.Remove(path))
			}
			if step == "agent.finished" || step == "agent.reported" {
				want = "the guest's own"
				testkit.Must(t, os.WriteFile(path, []byte(want), 0o644))
			}
			s.restart()
			write.Wait().OK()
			s.Sluice("stat", "box:/file").OK() // this waits for all that the agent has to finish
			names, err := os.ReadDir(s.Box)
			testkit.Must(t, err)
			if got := testkit.ReadFile(t, path); got != want || len(names) != 1 {
				t.Errorf("after a cut at %s, the sandbox has %v, and the file has %q", step, names, got)
			}
		}
	})
}

// The inode of the first write is the only evidence of it, and the second write replaces that inode.
func TestAnUnreportedWriteIsJournaledBeforeItIsOverwritten(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true})
	testkit.WriteFile(t, r.Path("first"), "first")
	testkit.WriteFile(t, r.Path("second"), "second")
	r.Arm(t, "agent.finished")
	first := rig.Launch(t, r.Command("cp", "first", "box:/file"))
	r.AwaitStep(t, "agent.finished")
	r.Sluice("cp", "second", "box:/file").OK()
	r.Agent.KillAndRestart()
	first.Wait().OK()
	if got := testkit.ReadFile(t, filepath.Join(r.Box, "file")); got != "second" {
		t.Errorf("the file has %q", got)
	}
}

func TestOnlyAStagedWriteSyncsItsStagingName(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Faults: true})
	testkit.WriteFile(t, r.Path("small"), "small")
	for detach, want := range map[bool][]string{
		false: {"sync the file", "rename", "sync the directory"},
		true:  {"sync the file", "sync the directory", "rename", "sync the directory"},
	} {
		var steps []string
		r.AgentFaults.Set(func(call inject.Call) syscall.Errno {
			switch {
			case !strings.HasPrefix(call.Path, r.Box):
			case call.Name == "fsync" && call.Path == r.Box:
				steps = append(steps, "sync the directory")
			case call.Name == "fsync":
				steps = append(steps, "sync the file")
			case strings.HasPrefix(call.Name, "rename") && strings.Contains(call.Path, copywork.StagingPrefix):
				steps = append(steps, "rename")
			}
			return 0
		})
		id := r.Sluice("cp", "--json", fmt.Sprint("--detach=", detach), "small", "box:/file").OK().Receipt().ID
		r.Sluice("work", "wait", id).OK()
		r.AgentFaults.Set(nil)
		if !slices.Equal(steps, want) {
			t.Errorf("with detach %v, the steps were %q", detach, steps)
		}
	}
}
