package history

import (
	"context"
	"errors"
	"flag"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
)

var seed = flag.Uint64("seed", 1, "the seed that chooses the operations and the faults")

// The checker's work grows exponentially with the number of operations that overlap in one history. So each sandbox
// has few actors, and is checked by itself.
const (
	sandboxesPerRound = 2
	actorsPerSandbox  = 6
)

// TestHistoriesAreLinearizable is the quick form of TestSoakHistoriesOnOneHub.
func TestHistoriesAreLinearizable(t *testing.T) { runRounds(t, 1) }

// trial is a series of rounds on one fixture.
type trial struct {
	*fixture
	t      *testing.T
	random *rand.Rand
	tally  *tally
	// slowestCheck is the longest time that the checker took for one history.
	slowestCheck time.Duration
}

// runRounds runs that many rounds, and a few more if chance has left some kind of operation too rare.
func runRounds(t *testing.T, rounds int) {
	const spareRounds = 10
	t.Logf("the seed is %d; choose another with -seed", *seed)
	tr := &trial{
		fixture: start(t, sandboxesPerRound*actorsPerSandbox),
		t:       t,
		random:  rand.New(rand.NewPCG(*seed, 0)),
		tally:   &tally{},
	}
	if tr.Cluster != nil {
		t.Logf("the hub has %d replicas", len(tr.Cluster.Replicas))
	}
	defer func() { t.Logf("the slowest check took %s, and the run had%v", tr.slowestCheck, tr.tally) }()
	for range rounds {
		tr.runRound()
	}
	for spare := 0; ; spare++ {
		lacking := tr.tally.lacks(tr.faults())
		if len(lacking) == 0 {
			return
		}
		if spare == spareRounds {
			t.Fatalf("the run proves nothing, because it had too few of these: %q", lacking)
		}
		tr.runRound()
	}
}

// runRound records and checks the histories of new sandboxes. No later round uses them, so a change with an unknown
// outcome cannot reach another history.
func (tr *trial) runRound() {
	var recorders []*recorder
	for range sandboxesPerRound {
		recorders = append(recorders, newRecorder(tr.NewSandbox()))
	}
	tr.record(recorders)
	for _, r := range recorders {
		tr.tally.addHistory(r.history())
		tr.readDisk(r)
		began := time.Now()
		if err := check(r.history(), os.TempDir()); err != nil {
			tr.t.Errorf("sandbox %s, with the seed %d: %v", r.sandbox, *seed, err)
		}
		tr.slowestCheck = max(tr.slowestCheck, time.Since(began))
	}
	tr.tally.Add("rounds")
	if tr.t.Failed() {
		tr.t.FailNow()
	}
}

// record keeps the actors busy while each fault strikes once.
func (tr *trial) record(recorders []*recorder) {
	ctx, abort := context.WithCancel(tr.t.Context())
	var actors sync.WaitGroup
	defer actors.Wait()
	defer abort()
	var calls, finished atomic.Int64
	var stop atomic.Bool
	for i, c := range tr.callers {
		id := i % actorsPerSandbox
		a := &actor{
			caller:   c,
			t:        tr.t,
			id:       id,
			recorder: recorders[i/actorsPerSandbox],
			workload: workload{actor: id, random: rand.New(rand.NewPCG(tr.random.Uint64(), 0))},
			calls:    &calls,
		}
		actors.Go(func() {
			for !stop.Load() && ctx.Err() == nil {
				a.act(ctx)
			}
			a.awaitStaged(ctx)
			finished.Add(1)
		})
	}
	faults := tr.faults()
	for _, i := range tr.random.Perm(len(faults)) {
		tr.awaitProgress(&calls)
		faults[i].inject()
		tr.tally.Add(faults[i].name)
	}
	tr.awaitProgress(&calls)
	stop.Store(true)
	testkit.Eventually(tr.t, "the actors finish", func() bool { return int(finished.Load()) == len(tr.callers) })
}

// awaitProgress paces the faults by the number of calls, so that a slow machine does as much between two of them.
func (tr *trial) awaitProgress(calls *atomic.Int64) {
	due := calls.Load() + 20 + tr.random.Int64N(50)
	testkit.Eventually(tr.t, "the actors make progress", func() bool { return calls.Load() >= due })
}

// readDisk ends a history with a read of each path that does not go through Sluice.
func (tr *trial) readDisk(r *recorder) {
	for i, path := range paths {
		o := operation{actor: actorsPerSandbox, request: request{kind: read, path: i}, began: r.now()}
		content, err := os.ReadFile(filepath.Join(r.dir, path))
		o.returned = r.now()
		if errors.Is(err, fs.ErrNotExist) {
			o.result = result{outcome: notFound}
		} else {
			testkit.Must(tr.t, err)
			o.result = result{outcome: done, value: r.valueOf(digestOf(content))}
		}
		r.add(o)
	}
}
