package rig

import (
	"os"
	"path/filepath"
	"testing"

	"example.com/sluice/internal/testkit"
)

// Arm makes the next daemon that reaches the crash point step pause there; see package crash.
// The rig needs Options.Crashpoints.
func (r *Rig) Arm(t testing.TB, step string) {
	testkit.WriteFile(t, filepath.Join(r.CrashDir, step), "")
}

// AwaitStep waits until a daemon has paused at an armed crash point.
func (r *Rig) AwaitStep(t testing.TB, step string) {
	t.Helper()
	testkit.Eventually(t, step+" is reached", func() bool {
		_, err := os.Stat(filepath.Join(r.CrashDir, step+".reached"))
		return err == nil
	})
}

// Release disarms a crash point, and resumes any daemon that has paused there.
func (r *Rig) Release(step string) {
	_ = os.Remove(filepath.Join(r.CrashDir, step))
	_ = os.Remove(filepath.Join(r.CrashDir, step+".reached"))
}
