package cli

import "testing"

func TestAPlainBuildHasTheVersionThatMakeWouldGiveIt(t *testing.T) {
	for recorded, want := range map[string]string{
		"v1.4.0":                                     "1.4.0",
		"v0.0.0-20270131093000-0123456789ab":         "0.0.0+git20270131093000.0123456789ab",
		"v1.4.1-0.20270131093000-0123456789ab":       "1.4.0+git20270131093000.0123456789ab",
		"v1.4.1-0.20270131093000-0123456789ab+dirty": "1.4.0+git20270131093000.0123456789ab.dirty",
		"(devel)": "(devel)",
	} {
		if got := fromModuleVersion(recorded); got != want {
			t.Errorf("%s becomes %s, want %s", recorded, got, want)
		}
	}
}
