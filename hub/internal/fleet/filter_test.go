package fleet

import (
	"cmp"
	"testing"
)

func TestVersionsAreOrdered(t *testing.T) {
	ordered := []string{
		"1900f14c0ffe", // The first release named only its commit.
		"0.0.0+git20261231093000.ffffffffffff",
		"0.0.0+git20270101000000.000000000000",
		"1.4.0-rc.1",
		"1.4.0",
		"1.4.0+git20270201000000.0123456789ab",
		"v1.9.0",
		"1.10.0",
	}
	for i, a := range ordered {
		for j, b := range ordered {
			if got := compareVersions(a, b); got != cmp.Compare(i, j) {
				t.Errorf("comparing %s with %s gives %d", a, b, got)
			}
		}
	}
}
