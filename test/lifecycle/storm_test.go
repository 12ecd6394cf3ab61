package lifecycle

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/inject"
	"example.com/sluice/test/internal/rig"
)

// TestStorm is the quick form of TestSoakStorm.
func TestStorm(t *testing.T) {
	t.Parallel()
	s := newStorm(t, 1)
	s.addActors(s.newBox())
	s.addActors(s.newBox())
	s.injectFaults(12, s.everyFault())
	s.requireFlat(6)
}

// storm is a crowd of actors on one fixture, and the faults that befall them.
type storm struct {
	*fixture
	t      *testing.T
	seed   uint64
	random *rand.Rand
	boxes  []box
	actors []*actor

	operations, glances atomic.Int64
	// agentKills counts the kills of the agent that have begun, and agentStarts those after which it is back.
	agentKills, agentStarts atomic.Int64
	// counts has how many faults of each kind have struck, and how often each permitted failure has followed.
	counts testkit.Tally
}

type fault struct {
	name   string
	strike func()
}

func newStorm(t *testing.T, seed uint64) *storm {
	return &storm{fixture: start(t, settings{faults: true}), t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0))}
}

// addActors puts a sandbox into the storm, and returns the eight actors that work in it.
func (s *storm) addActors(b box) (added []*actor) {
	s.boxes = append(s.boxes, b)
	cfg := s.Config
	cfg.URL = "https://" + s.api.Addr
	for range 8 {
		number := len(s.actors) + 1
		a := &actor{
			t:      s.t,
			client: s.Client(cfg),
			random: rand.New(rand.NewPCG(s.seed, uint64(number))),
			counts: &s.counts,
			box:    b,
			home:   fmt.Sprint("actor", number),
			local:  testkit.TempDir(s.t),
		}
		a.acts = a.fileActs()
		a.model = files{"f0": a.content()}
		a.model.under(a.home).with(files{"shared": a.content()}).write(s.t, b.dir)
		s.actors = append(s.actors, a)
		added = append(added, a)
	}
	return added
}

func (s *storm) cuts() []fault {
	return []fault{{"cuts of the API", s.api.Cut}, {"cuts of the link", s.link.Cut}}
}

func (s *storm) everyFault() []fault {
	return append(
		s.cuts(),
		fault{"kills of the hub", s.KillAndRestartHub},
		fault{"kills of the agent", s.killAgent},
		fault{"failed system calls of the hub", func() { s.failCall(s.HubFaults) }},
		fault{"failed system calls of the agent", func() { s.failCall(s.AgentFaults) }},
	)
}

func (s *storm) killAgent() {
	s.agentKills.Add(1)
	s.Agent.KillAndRestart()
	s.agentStarts.Add(1)
}

// failCall fails one of a daemon's next calls to the filesystem, as if a resource had run out.
func (s *storm) failCall(daemon *inject.Injector) {
	f := &failingCall{
		errno: transientErrors[s.random.IntN(len(transientErrors))],
		skip:  s.random.IntN(20),
		spare: s.syncsASandbox,
	}
	rule := f.rule()
	var struck atomic.Bool
	daemon.Set(func(c inject.Call) syscall.Errno {
		errno := rule(c)
		struck.Store(f.hit != nil)
		return errno
	})
	defer daemon.Set(nil)
	testkit.Eventually(s.t, "a call fails", func() bool { return struck.Load() || s.t.Failed() })
}

// syncsASandbox reports whether c is an fsync in a sandbox. If that fails while a change is being published, the work
// must fail, and the model could not tell how much of it took effect. See tryFault for the test of that case.
func (s *storm) syncsASandbox(c inject.Call) bool {
	return c.Name == "fsync" && slices.ContainsFunc(s.boxes, func(b box) bool {
		return strings.HasPrefix(c.Path, b.dir) || b.mount != "" && strings.HasPrefix(c.Path, b.mount)
	})
}

// injectFaults keeps every actor busy through count faults, and then checks the disk.
func (s *storm) injectFaults(count int, kinds []fault) {
	ctx, abort := context.WithCancel(s.t.Context())
	var calm atomic.Bool
	var crowd sync.WaitGroup
	defer crowd.Wait()
	defer abort()
	for _, a := range s.actors {
		crowd.Go(func() {
			if err := s.drive(ctx, a, &calm); err != nil && ctx.Err() == nil {
				s.t.Errorf("%s, operation %d: %v", a.home, a.serial, err)
			}
		})
	}
	crowd.Go(func() { s.spotCheck(ctx, &calm) })
	for i := 0; i < count && !s.t.Failed(); i++ {
		if i%len(kinds) == 0 {
			s.random.Shuffle(len(kinds), func(a, b int) { kinds[a], kinds[b] = kinds[b], kinds[a] })
		}
		// Faults are paced by the work done, so a slow machine meets the same storm.
		due := s.operations.Load() + 2 + s.random.Int64N(9)
		testkit.Eventually(s.t, "the actors make progress", func() bool { return s.operations.Load() >= due || s.t.Failed() })
		kind := kinds[i%len(kinds)]
		kind.strike()
		s.counts.Add(kind.name)
	}
	calm.Store(true)
	defer time.AfterFunc(testkit.Patience, func() { s.t.Error("the actors hang"); abort() }).Stop()
	if crowd.Wait(); s.t.Failed() {
		s.t.FailNow()
	}
	s.requireModels()
}

func (s *storm) drive(ctx context.Context, a *actor, calm *atomic.Bool) error {
	for !calm.Load() {
		if err := a.act(ctx); err != nil {
			return err
		}
		s.operations.Add(1)
	}
	return a.settle(ctx)
}

// spotCheck reads the sandboxes as their guests would, outside any fence.
func (s *storm) spotCheck(ctx context.Context, calm *atomic.Bool) {
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	for i := 0; !calm.Load() && ctx.Err() == nil; i++ {
		<-ticker.C
		a := s.actors[i%len(s.actors)]
		for path, content := range readFiles(s.t, filepath.Join(a.box.dir, a.home)).visible() {
			if content == "" { // it was removed between the listing and the read
				continue
			}
			if s.glances.Add(1); !whole(content) {
				s.t.Errorf("the guest saw %s/%s torn", a.home, path)
			}
		}
	}
}

func (s *storm) requireModels() {
	for _, b := range s.boxes {
		want := files{"shared": testkit.ReadFile(s.t, filepath.Join(b.dir, "shared"))}
		if !whole(want["shared"]) {
			s.t.Errorf("%s is torn", b.at("/shared"))
		}
		for _, a := range s.actors {
			if a.box == b {
				maps.Copy(want, a.model.under(a.home))
			}
		}
		requireFiles(s.t, b.dir, want)
	}
}

// usage is what a daemon holds while it is idle.
type usage struct{ goroutines, descriptors, heapKiB int }

func (s *storm) measureUsage(p *rig.Process) (u usage) {
	path := filepath.Join(s.CrashDir, "census")
	p.Signal(syscall.SIGUSR1)
	testkit.Eventually(s.t, "the census is taken", func() bool {
		line, _ := os.ReadFile(path)
		_, err := fmt.Sscan(string(line), &u.goroutines, &u.heapKiB)
		return err == nil && strings.HasSuffix(string(line), "\n")
	})
	testkit.Must(s.t, os.Remove(path))
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID()))
	testkit.Must(s.t, err)
	return usage{u.goroutines, len(open), u.heapKiB >> 10}
}

// requireFlat looks for leaks, which every kill would hide: it compares the daemons
// as they start with the same processes after two storms of cuts alone.
func (s *storm) requireFlat(cuts int) {
	s.KillAndRestartHub()
	s.Agent.KillAndRestart()
	daemons := map[string]*rig.Process{"hub": s.Hub, "agent": s.Agent.Process}
	fresh := map[string]usage{"hub": s.measureUsage(s.Hub), "agent": s.measureUsage(s.Agent.Process)}
	s.t.Logf("fresh: %+v", fresh)
	// The slack is for what opens on demand: the store's readers, the bulk connection.
	slack := usage{goroutines: 12, descriptors: 20, heapKiB: 3 << 10}
	for range 2 {
		s.injectFaults(cuts/2, s.cuts())
		s.api.Cut() // idle connections are no leak
		for name, p := range daemons {
			var now usage
			testkit.Eventually(s.t, fmt.Sprintf("the %s is back near %+v", name, fresh[name]), func() bool {
				now = s.measureUsage(p)
				return now.goroutines <= fresh[name].goroutines+slack.goroutines &&
					now.descriptors <= fresh[name].descriptors+slack.descriptors && now.heapKiB <= fresh[name].heapKiB+slack.heapKiB
			})
			s.t.Logf("%s after %d operations: %+v", name, s.operations.Load(), now)
		}
	}
}
