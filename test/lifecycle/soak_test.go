//go:build soak

package lifecycle

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
)

func TestSoakStorm(t *testing.T) {
	s := newStorm(t, 64)
	began := time.Now()
	for round := 0; round < 10 || s.operations.Load() < 10000; round++ {
		s.injectFaults(100, s.everyFault())
		t.Logf("%s: %d operations, %d files seen whole by guests, %v", time.Since(began).Round(time.Second),
			s.operations.Load(), s.glances.Load(), s.faults)
	}
	s.requireFlat(100)
	// An output whose release was cut off goes when its client has been gone for no_progress.
	for deadline := time.Now().Add(2 * testkit.Patience); ; time.Sleep(time.Second) {
		left, err := os.ReadDir(filepath.Join(s.HubDir, "spool"))
		testkit.Must(t, err)
		if len(left) == 0 {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("the spool still has %v", left)
		}
	}
}

func TestSoakCancel(t *testing.T)    { atEveryStep(t, cancelWork) }
func TestSoakInterrupt(t *testing.T) { atEveryStep(t, interruptClient) }
func TestSoakDestroy(t *testing.T)   { atEveryStep(t, destroySandbox) }
func TestSoakRecreate(t *testing.T)  { atEveryStep(t, recreateSandbox) }

func TestSoakTwentyCuts(t *testing.T)       { twentyCuts(t, 1024*mib, 48*mib, 48*mib) }
func TestSoakRestartInMidCopy(t *testing.T) { restartInMidCopy(t, 1024*mib) }

func TestSoakEveryCallMeetsEveryTransientError(t *testing.T) { failEachCall(t, 1) }
