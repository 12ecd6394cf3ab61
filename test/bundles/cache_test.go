package bundles

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestTheCacheEvictsTheLeastRecentlyUsed(t *testing.T) {
	s := start(t, rig.Options{AgentConfig: `cache_bytes = "2.5MiB"`})
	first, second, third := s.createFile(large), s.createFile(large), s.createFile(large)
	cached := func(want ...string) {
		t.Helper()
		rig.Equal(t, "the cache", strings.ReplaceAll(strings.Join(names(t, s.cacheDir()), " "), "sluice-bundle-", ""),
			strings.Join(want, " "))
	}
	for _, id := range []string{first, second, first, third} {
		s.placeFile(id, large)
	}
	cached(first, third)

	// The entries and their order survive a restart.
	s.placeFile(first, large)
	s.Agent.KillAndRestart()
	s.placeFile(second, large)
	cached(first, second)
	s.placeFile(first, large)
	rig.Equal(t, "hits", s.uses("hit"), 1)

	// A bundle that cannot fit evicts nothing.
	huge := strings.Repeat(large, 3)
	s.placeFile(s.createFile(huge), huge)
	rig.Equal(t, "bypasses", s.uses("bypassed"), 1)
	rig.Contains(t, s.Agent.Log(), "cache_bytes")
	cached(first, second)

	s.Agent.Stop().OK()
	s.configure("cache_bytes = 0")
	s.Agent.Start()
	s.placeFile(first, large)
	cached()
}

func TestADamagedEntryIsFetchedAgain(t *testing.T) {
	s := start(t, rig.Options{})
	source := s.plantTree()
	id := s.create("tree")
	s.Sluice("bundle", "place", id, "box:/first").OK()
	data, index := s.entry(id)+"/data", s.entry(id)+"/index"
	for i, damage := range []func(){
		func() { overwrite(t, data, mib/2) },
		func() { testkit.Must(t, os.Truncate(data, mib/2)) },
		func() { overwrite(t, index, 200) },
		func() { testkit.Must(t, os.Truncate(index, 0)) },
		func() { testkit.Must(t, os.RemoveAll(s.entry(id))) },
	} {
		damage()
		dst := fmt.Sprint("/again-", i)
		s.Sluice("bundle", "place", id, "box:"+dst).OK()
		s.sameContents(s.Box+dst, source)
		rig.Equal(t, "damaged entries", s.uses("damaged"), i+1)
		rig.Equal(t, "misses", s.uses("miss"), i+2)
	}

	// No work needs to ask for an entry before its damage is found.
	s.Agent.Stop().OK()
	overwrite(t, data, mib/2)
	s.Agent.Start()
	s.Agent.AwaitLog("was damaged")
	treetest.Holds(t, s.cacheDir())
}

func TestAKillWhileTheCacheFillsLosesNothing(t *testing.T) {
	s := start(t, rig.Options{Crashpoints: true})
	source := s.plantTree()
	for _, step := range []string{"agent.cache.fetched", "agent.cache.filled", "tree.received", "agent.planned"} {
		id := s.create("tree")
		s.Arm(t, step)
		placement := s.Sluice("bundle", "place", "--detach", id, "box:/"+step).OK().Line()
		s.AwaitStep(t, step)
		s.Agent.Kill()
		s.Release(step)
		s.Agent.Start()
		s.Sluice("work", "wait", placement).OK()
		s.sameContents(s.Box+"/"+step, source)
		rig.Equal(t, "the bundle is cached after "+step, rig.Exists(s.entry(id)), true)
	}
	rig.Equal(t, "the directories in the cache", len(names(t, s.cacheDir())), 4)
	testkit.Eventually(t, "no staging name is left", func() bool { return len(names(t, s.Box)) == 4 })
}

func TestAWaitingWorkTakesOverFromOneThatIsCanceled(t *testing.T) {
	s := start(t, rig.Options{})
	other := s.Agent.Sandbox("other")
	id := s.createFile(large)
	stalled, resume := make(chan struct{}), make(chan struct{})
	s.link.After(s.link.Bytes()+mib/4, func() {
		close(stalled)
		<-resume
	})
	fetching := s.Sluice("bundle", "place", "--detach", id, "box:/f").OK().Line()
	<-stalled
	waiting := s.Sluice("bundle", "place", "--detach", id, "other:/f").OK().Line()
	rig.Equal(
		t,
		"the first work",
		s.Sluice("work", "cancel", "--json", fetching).OK().Receipt().State,
		copywork.StateCanceled,
	)
	close(resume)
	s.Sluice("work", "wait", waiting).OK()
	s.holds(other+"/f", large)
	rig.Equal(t, "misses", s.uses("miss"), 1)
	rig.Equal(t, "the directories in the cache", len(names(t, s.cacheDir())), 1)
}

func TestTheAgentRefusesAnUnsafeCache(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	agent := r.Enroll("host")
	shared := testkit.TempDir(t)
	testkit.Must(t, os.Chmod(shared, 0o777))
	for dir, says := range map[string]string{
		"relative":                 "absolute path",
		agent.Sandboxes + "/cache": "the agent's own state",
		shared:                     "other users can write",
		agent.ConfigFile:           "not a directory",
	} {
		agent.Configure(fmt.Sprintf("cache_dir = %q", dir))
		result := rig.Run(t, agent.Command())
		rig.Equal(t, "the exit code with "+dir, result.Exit, 78)
		rig.Contains(t, result.Stderr, says)
	}
}
