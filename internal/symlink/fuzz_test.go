package symlink

import (
	"slices"
	"strings"
	"testing"
)

// FuzzResolve requires that the result has no link and no ".." in it, whatever the links say.
func FuzzResolve(f *testing.F) {
	f.Add("/a/b/x", "../../b", "/a/..", "c")
	f.Add("/b", "b", "a", "//./a")
	f.Add("/c/a/x", "/c/", "c/a/..", "../../../etc")
	f.Fuzz(func(t *testing.T, path, a, b, c string) {
		links := map[string]string{"/a": a, "/b": b, "/c/a": c}
		resolved, err := resolveIn(links, path)
		if err != nil {
			return
		}
		if !strings.HasPrefix(resolved, "/") || slices.Contains(strings.Split(resolved, "/"), "..") {
			t.Fatalf("%q led to %q", path, resolved)
		}
		for link, target := range links {
			if target != "" && strings.HasPrefix(resolved+"/", link+"/") {
				t.Fatalf("%q led to %q, which passes through the link %s", path, resolved, link)
			}
		}
	})
}
