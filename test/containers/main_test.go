//go:build containers

package containers

import (
	"testing"

	"example.com/sluice/test/internal/rig"
)

func TestMain(m *testing.M) { rig.MainInNamespaces(m, "testdata/enter.sh") }
