//go:build containers

package containers

import (
	"testing"

	"example.com/sluice/test/internal/rig"
)

func TestMain(m *testing.M) {
	// These tests wait for engines, commands and timeouts for about half of their time.
	rig.DefaultParallel(4)
	rig.MainInNamespaces(m, "testdata/enter.sh")
}
