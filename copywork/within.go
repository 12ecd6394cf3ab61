package copywork

import (
	"slices"
	"strings"
)

// CheckWithin refuses a request whose Path, or whose To in a move, lies outside the paths in Within. It compares whole
// names, so /work contains /work/a but not /workspace. It looks only at the text, so the paths must be free of links.
func (r Request) CheckWithin() error {
	if len(r.Within) == 0 {
		return nil
	}
	paths := []Path{r.Path}
	if r.Kind == KindMove {
		paths = append(paths, r.To)
	}
	for _, path := range paths {
		if !slices.ContainsFunc(r.Within, func(prefix Path) bool { return prefix.Contains(path) }) {
			return errOutside(r.Within, path)
		}
	}
	return nil
}

func errOutside(within []Path, path Path) *Error {
	prefixes := make([]string, len(within))
	for i, prefix := range within {
		prefixes[i] = prefix.String()
	}
	return Errorf(Forbidden, "this key is limited to the paths under %s, and %s is not one",
		strings.Join(prefixes, " and "), path).
		WithRemedy("Use a key whose --path covers it.")
}
