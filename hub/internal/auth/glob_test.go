package auth

import (
	"cmp"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/store"
)

func TestAGlobIncludesOnlyNarrowerOnes(t *testing.T) {
	isProvider := func(name string) bool { return name == "gpu-1" }
	for _, c := range []struct {
		outer, inner string
		want         bool
	}{
		{"job-*", "job-*", true},
		{"job-*", "job-7", true},
		{"job-*", "job-7*@ci", true},
		{"job-*", "job-[0-9]?", true},
		{"job-?", "job-7", true},
		{"*@gpu-*", "job@gpu-1", true},
		{"*@gpu-*", "job@gpu-1*", true},
		{"job-*", "job*", false},
		{"job-*", "*job-7", false},
		{"job-?", "job-*", false},
		{"job-[^a]", "job-*", false},
		{"*-a-*", "x[-a-]y", false},
		{"job-*@ci", "job-7", false},
		{"job-*@ci", "job-7@c*", false},
		// The outer glob matches no pool, and the inner one would match a pool of that name.
		{"*@gpu-*", "job@gpu-pool", false},
	} {
		if got := (Globs{c.outer}).include(c.inner, isProvider); got != c.want {
			t.Errorf("%s includes %s: %t, want %t", c.outer, c.inner, got, c.want)
		}
	}
}

// Whatever include accepts must match no name that the outer glob does not.
func FuzzAnIncludedGlobMatchesNoMore(f *testing.F) {
	f.Add("job-*", "job-[0-9]?", "job-7a")
	f.Add("*-a-*", "x[-a-]y", "xay")
	f.Add("a*b", "a[^x]*b", "abb")
	f.Fuzz(func(t *testing.T, outer, inner, name string) {
		if cmp.Or(checkGlob(outer), checkGlob(inner), copywork.CheckLabel("name", name)) != nil {
			return
		}
		host := store.Provider{Name: name}
		included := Globs{outer}.include(inner, func(string) bool { return true })
		if included && (Globs{inner}).Match(name, host) && !(Globs{outer}).Match(name, host) {
			t.Errorf("%s is taken to include %s, but only the latter matches %s", outer, inner, name)
		}
	})
}
