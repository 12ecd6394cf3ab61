//go:build soak

package sync

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"example.com/sluice/test/internal/rig"
)

// churn makes one random change among a few paths. Many of the changes fail, such as a write below a file.
func (t transfer) churn(random *rand.Rand) {
	path := func() string {
		path := t.src
		for range 1 + random.IntN(3) {
			path += fmt.Sprint("/", random.IntN(3))
		}
		return path
	}
	switch random.IntN(8) {
	case 0:
		_ = os.RemoveAll(path())
	case 1:
		_ = os.Rename(path(), path())
	case 2, 3:
		_ = os.MkdirAll(path(), 0o755)
	case 4:
		_ = os.WriteFile(path(), []byte(large[random.IntN(1000):][:200_000]), 0o644)
	default:
		_ = os.WriteFile(path(), fmt.Append(nil, random.Int()), 0o644)
	}
}

// TestAWatchKeepsUpWithChurn changes the source while rounds are under way, and checks that the sides then agree.
func TestAWatchKeepsUpWithChurn(t *testing.T) {
	t.Parallel()
	bothWays(rig.Start(t, rig.Options{}), "churn", func(t transfer) {
		random := rand.New(rand.NewPCG(1, 2))
		watch := t.watch("--delete")
		for range 30 {
			for until := time.Now().Add(time.Duration(random.IntN(600)) * time.Millisecond); time.Now().Before(until); {
				t.churn(random)
			}
			t.catchesUp(watch)
		}
	})
}
