package lifecycle

import (
	"fmt"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// awaitWhole waits until n works of a sandbox, or more, have all their bytes and were accepted by the agent.
func (s *fixture) awaitWhole(t *testing.T, b box, n int) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprint(n, " works are whole"), func() bool {
		whole := 0
		for r, err := range s.client.Works(t.Context()) {
			testkit.Must(t, err)
			if r.Sandbox == b.name+"@host" && r.State != copywork.StatePending && r.Kind != copywork.KindIndex {
				whole++
			}
		}
		return whole >= n
	})
}

// The older change stands still before the fence, and its client is dead.
func TestAnOlderChangeNeverOverwritesALaterOne(t *testing.T) {
	t.Parallel()
	s := start(t, settings{})
	older := files{"f": "older", "big": testkit.NoiseString(1, 100<<10)} // too large to ride with its work
	newer := files{"f": "newer"}
	older.under("older").with(newer.under("newer")).write(t, s.Dir)
	const replaceOlder, replaceNewer = "cp --replace older/. BOX:/d", "cp --replace newer/. BOX:/d"
	for _, c := range []struct {
		name, step, older, newer string
		disturb                  func()
		want                     files
	}{
		{"replace", "agent.staged", replaceOlder, replaceNewer, nil, newer.under("d")},
		{"cut link", "agent.staged", replaceOlder, replaceNewer, s.link.Cut, newer.under("d")},
		{"hub restart", "agent.staged", replaceOlder, replaceNewer, s.KillAndRestartHub, newer.under("d")},
		{"agent restart", "agent.staged", replaceOlder, replaceNewer, s.Agent.KillAndRestart, newer.under("d")},
		{"sync, then a file", "agent.staged", "sync older BOX:/d", "cp newer/f BOX:/d", nil, older.with(newer).under("d")},
		{"merge, then rm", "agent.staged", "cp older/. BOX:/d", "rm -r BOX:/d", nil, files{}},
		{"rm, then a file", "agent.begun", "rm -r BOX:/d", "cp newer/f BOX:/d/f", nil, newer.under("d")},
		{"mv, then a file", "agent.begun", "mv BOX:/d BOX:/e", "cp newer/f BOX:/e/f", nil, newer.under("e")},
		{"mkdir, then a file", "agent.begun", "mkdir BOX:/e", "cp newer/f BOX:/e", nil,
			files{"d/f": "first", "e/f": "newer"}},
		// These would be unrelated, were the destination a directory.
		{"two files for one name", "agent.staged", "cp older/big BOX:/d/f", "cp newer/f BOX:/d/f", nil, newer.under("d")},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := s.newBox()
			files{"d/f": "first"}.write(t, b.dir)
			launch := func(line string) *rig.Process {
				return rig.Launch(t, s.command(strings.Fields(strings.ReplaceAll(line, "BOX", b.name))...))
			}
			s.Arm(t, c.step)
			defer s.Release(c.step)
			first := launch(c.older)
			s.AwaitStep(t, c.step)
			s.awaitWhole(t, b, 1)
			first.Kill()
			second := launch(c.newer)
			s.awaitWhole(t, b, 2)
			s.requirePrompt(t, b) // another path is not held up, and shows that there was time
			if c.disturb != nil {
				c.disturb()
			}
			s.Release(c.step)
			second.Wait().OK()
			s.awaitOpen(t, 0)
			requireFiles(t, b.dir, c.want.with(files{"small": b.name}))
		})
	}
}

func TestCopiesIntoOneDirectoryDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	s := start(t, settings{})
	b := s.newBox()
	files{"d/old": "old"}.write(t, b.dir)
	files{"first": "first", "second": "second"}.write(t, s.Dir)
	for _, step := range []string{"agent.begun", "agent.staged", "agent.fenced"} {
		s.Arm(t, step)
		first := rig.Launch(t, s.command("cp", "first", b.at("/d").String()))
		s.AwaitStep(t, step)
		s.Sluice("cp", "second", b.at("/d").String()).OK()
		s.Release(step)
		first.Wait().OK()
	}
	requireFiles(t, b.dir, files{"old": "old", "first": "first", "second": "second"}.under("d"))
}

func TestWorkThatWaitsForAReaderHoldsNoSlot(t *testing.T) {
	t.Parallel()
	const slots = 4
	s := start(t, settings{agent: fmt.Sprintln("slots =", slots)})
	b := s.newBox()
	want := files{"outputs/report": "report"}
	want.write(t, b.dir)
	var writes []*call
	write := func() {
		name := fmt.Sprint("outputs/", len(writes))
		want[name] = name
		writes = append(writes, begin(func() (copywork.Receipt, error) {
			return s.client.WriteFile(t.Context(), b.at("/"+name), strings.NewReader(name), client.Options{})
		}))
	}
	// Two writes are under way before the reader comes. Only one of them may wait with its files open.
	steps := []string{"tree.received", "agent.staged"}
	for _, step := range steps {
		s.Arm(t, step)
		write()
		s.AwaitStep(t, step)
	}
	s.Arm(t, "agent.read")
	defer s.Release("agent.read")
	collect := rig.Launch(t, s.command("collect", b.name, "collected"))
	s.AwaitStep(t, "agent.read")
	for _, step := range steps {
		s.Release(step)
	}
	for range 3 * slots {
		write()
	}
	s.awaitWhole(t, b, 1+len(writes))

	s.Sluice("stat", b.at("/").String()).OK()
	s.Sluice("ls", b.at("/").String()).OK()
	s.requirePrompt(t, b)
	s.requirePrompt(t, s.newBox())
	testkit.Eventually(t, "only the reader has a slot", func() bool {
		return strings.Contains(testkit.ReadFile(t, s.Agent.StateDir+"/status.json"), `"open_works":15,"running_works":1}`)
	})

	s.Release("agent.read")
	collect.Wait().OK()
	for _, w := range writes {
		w.succeeds(t)
	}
	requireFiles(t, b.dir, want.with(files{"small": b.name}))
}
