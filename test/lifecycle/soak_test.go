//go:build soak

package lifecycle

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

var stormFaults = flag.Int("faults", 10_000, "how many faults TestSoakStorm injects")

// TestSoakStorm runs several storms side by side, because each spends much of its time waiting for restarts.
func TestSoakStorm(t *testing.T) {
	const storms = 4
	docker := rig.StartDocker(t)
	importShell(t, docker)
	for seed := range uint64(storms) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s := newStorm(t, seed)
			s.addActors(s.newBox())
			ledger := s.addContainer(docker)
			s.soak(*stormFaults/storms, ledger)
		})
	}
}

func (s *storm) soak(faults int, commands *ledger) {
	const perRound = 100
	t := s.t
	began := time.Now()
	for done := 0; done < faults; done += perRound {
		s.injectFaults(perRound, s.everyFault())
		commands.check(t)
		t.Logf("%s: %d faults, %d operations", time.Since(began).Round(time.Second), done+perRound, s.operations.Load())
	}
	t.Logf("guests saw %d files whole, through%v", s.glances.Load(), &s.counts)
	s.requireFlat(100)
	// An output whose release was cut off goes when its client has been gone for no_progress.
	for deadline := time.Now().Add(2 * testkit.Patience); ; time.Sleep(time.Second) {
		left, err := os.ReadDir(filepath.Join(s.HubDir, "spool"))
		testkit.Must(t, err)
		if len(left) == 0 {
			return
		}
		if time.Now().After(deadline) {
			r, err := s.client.Work(t.Context(), left[0].Name())
			t.Fatalf("the spool still has %d blobs, the first of the work %+v (%v)", len(left), r, err)
		}
	}
}

func TestSoakCancel(t *testing.T)    { atEveryStep(t, cancelWork) }
func TestSoakInterrupt(t *testing.T) { atEveryStep(t, interruptClient) }
func TestSoakDestroy(t *testing.T)   { atEveryStep(t, destroySandbox) }
func TestSoakRecreate(t *testing.T)  { atEveryStep(t, recreateSandbox) }

func TestSoakTwentyCuts(t *testing.T)       { twentyCuts(t, 1024*mib, 48*mib, 48*mib, 100*mib) }
func TestSoakRestartInMidCopy(t *testing.T) { restartInMidCopy(t, 1024*mib) }

func TestSoakEveryCallMeetsEveryTransientError(t *testing.T) { failEachCall(t, 1) }
