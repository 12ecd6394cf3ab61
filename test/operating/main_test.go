package operating

import (
	"os"
	"testing"

	"example.com/sluice/test/internal/rig"
)

// These tests mostly wait for the two seconds after which the CLI speaks.
func TestMain(m *testing.M) {
	rig.DefaultParallel(4)
	os.Exit(m.Run())
}
