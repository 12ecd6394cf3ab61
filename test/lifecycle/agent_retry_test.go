package lifecycle

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/inject"
	"example.com/sluice/test/internal/rig"
)

// failAgentCalls makes the agent's next n calls that match fail with errno. It returns how many are still to fail.
func (s *fixture) failAgentCalls(n int32, errno syscall.Errno, match func(inject.Call) bool) *atomic.Int32 {
	left := new(atomic.Int32)
	left.Store(n)
	s.AgentFaults.Set(func(c inject.Call) syscall.Errno {
		if left.Load() == 0 || !match(c) {
			return 0
		}
		left.Add(-1)
		return errno
	})
	return left
}

func opensBelow(dir string) func(inject.Call) bool {
	return func(c inject.Call) bool { return c.Opens() && strings.HasPrefix(c.Path, dir) }
}

func TestTheAgentTriesAgainAfterATransientError(t *testing.T) {
	s := startWithAgentFaults(t)
	const restart = "agent.planned, after a restart"
	steps := []string{
		"agent.begun",
		"agent.staged",
		"agent.fenced",
		"agent.planned",
		restart,
		"agent.recorded",
		"agent.read",
	}
	for _, sc := range scenarios() {
		if !slices.Contains([]string{"merge", "replace", "mv", "out"}, sc.name) {
			continue
		}
		t.Run(sc.name, func(t *testing.T) {
			for i, name := range steps {
				step, _, _ := strings.Cut(name, ",")
				if !slices.Contains(sc.steps, step) {
					continue
				}
				t.Run(name, func(t *testing.T) {
					tr := &trial{fixture: s, scenario: sc, t: t, box: s.newBox()}
					cmd := s.Command(append(sc.args(tr.box.name), "--json")...)
					tr.disk = sc.guest.write(t, tr.box.dir)
					cmd.Dir = sc.local.write(t, testkit.TempDir(t))
					if sc.out {
						tr.disk = cmd.Dir
					}
					s.Arm(t, step)
					command := rig.Launch(t, cmd)
					s.AwaitStep(t, step)
					errno := []syscall.Errno{syscall.EMFILE, syscall.EIO}[i%2]
					left := s.failAgentCalls(2, errno, opensBelow(tr.box.dir))
					if name == restart {
						s.Agent.Kill()
						s.Release(step)
						s.Agent.Start()
					}
					s.Release(step)
					tr.requireHonest(command.Wait().OK().Receipt())
					// After a move is recorded, nothing is left to open.
					if left.Load() == 2 && (sc.name != "mv" || step != "agent.recorded") {
						t.Error("no call failed")
					}
				})
			}
		})
	}
}

func TestTheAgentTriesItsQueueAndItsSourcesAgain(t *testing.T) {
	s := startWithAgentFaults(t)
	b := s.newBox()
	queue := filepath.Join(s.Agent.StateDir, "queue.db")
	files{"f": "a"}.write(t, b.dir)
	// A commit syncs twice, and a failure of the second leaves it in effect. A move commits four times.
	for nth := range 6 {
		syncs := 0
		left := s.failAgentCalls(1, syscall.EIO, func(c inject.Call) bool {
			if c.Name != "fdatasync" || c.Path != queue {
				return false
			}
			syncs++
			return syncs > nth
		})
		s.Sluice("mv", b.at("/f").String(), b.at("/g").String()).OK()
		testkit.Must(t, os.Rename(filepath.Join(b.dir, "g"), filepath.Join(b.dir, "f")))
		if left.Load() != 0 {
			t.Errorf("sync %d did not fail", nth)
		}
	}
	s.failAgentCalls(2, syscall.EMFILE, opensBelow(b.dir))
	s.Sluice("stat", b.at("/f").String()).OK()
	s.failAgentCalls(2, syscall.EMFILE, opensBelow(b.dir))
	if listed := s.Sluice("sandbox", "ls").OK(); !strings.Contains(listed.Stdout, b.name) {
		t.Errorf("the listing lacks %s:\n%s%s", b.name, listed.Stdout, listed.Stderr)
	}
}

func TestAFailedReadDoesNotSetTheQueueAside(t *testing.T) {
	s := startWithAgentFaults(t)
	queue := filepath.Join(s.Agent.StateDir, "queue.db")
	s.Agent.Kill()
	reads := 0
	// The first read is bbolt's, and it passes over a failure.
	left := s.failAgentCalls(3, syscall.EIO, func(c inject.Call) bool {
		if c.Name != "pread64" || c.Path != queue {
			return false
		}
		reads++
		return reads > 1
	})
	s.Agent.Start()
	if aside, _ := filepath.Glob(queue + ".damaged-*"); aside != nil || left.Load() != 0 {
		t.Errorf("%d reads are still to fail, and these were set aside: %q", left.Load(), aside)
	}
}

func TestABrokenDiskFailsWithItsErrorAndLeavesNoStagingName(t *testing.T) {
	s := startWithAgentFaults(t)
	b := s.newBox()
	files{"d/f": "new"}.write(t, s.Dir)
	s.Arm(t, "agent.staged")
	command := rig.Launch(t, s.Command("cp", "d", b.at("/").String()))
	s.AwaitStep(t, "agent.staged")
	s.failAgentCalls(1<<30, syscall.EIO, opensBelow(b.dir))
	s.Release("agent.staged")
	command.Wait().Fails(1, copywork.Internal, syscall.EIO.Error())
	s.AgentFaults.Set(nil)
	testkit.Eventually(t, "the sandbox is empty", func() bool { return len(readFiles(t, b.dir)) == 0 })
}

func TestAStopDuringARetryLeavesThePlanForTheNextStart(t *testing.T) {
	s := startWithAgentFaults(t)
	b := s.newBox()
	want := files{"d/f": "new"}
	want.write(t, s.Dir)
	s.Arm(t, "agent.planned")
	id := s.Sluice("cp", "--detach", "d", b.at("/").String()).OK().Line()
	s.AwaitStep(t, "agent.planned")
	const many = 1 << 30
	left := s.failAgentCalls(many, syscall.EMFILE, opensBelow(b.dir))
	s.Release("agent.planned")
	testkit.Eventually(t, "a call has failed", func() bool { return left.Load() < many })
	s.Agent.Stop().OK()
	s.AgentFaults.Set(nil)
	s.Agent.Start()
	s.Sluice("work", "wait", id).OK()
	requireFiles(t, b.dir, want)
}
