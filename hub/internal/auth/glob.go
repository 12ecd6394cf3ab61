package auth

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/wire"
)

// Globs chooses sandboxes. Each glob is a pattern for NAME, which may be followed by @ and either a pattern for the
// provider or the name of a pool. An empty list chooses all sandboxes.
type Globs []string

func (g Globs) String() string { return cmp.Or(strings.Join(g, " and "), "*") }

func splitGlob(glob string) (sandbox, provider string) {
	sandbox, provider, _ = strings.Cut(glob, "@")
	return cmp.Or(sandbox, "*"), cmp.Or(provider, "*")
}

func match(pattern, name string) bool {
	ok, _ := path.Match(pattern, name) // checkGlob has refused any malformed glob.
	return ok
}

func hasWildcard(pattern string) bool { return strings.ContainsAny(pattern, "*?[") }

// matchesProvider takes a pool only by its exact name. Hosts choose their own names, so a host outside the pool could
// take a name that fits a wildcard. It cannot take the pool's name.
func matchesProvider(glob string, p store.Provider) bool {
	_, pattern := splitGlob(glob)
	return match(pattern, p.Name) || pattern == p.Pool
}

func matchesName(glob, sandbox string) bool {
	pattern, _ := splitGlob(glob)
	return match(pattern, sandbox)
}

// Match reports whether one of the globs matches both a sandbox's name and its provider.
func (g Globs) Match(sandbox string, p store.Provider) bool {
	return len(g) == 0 ||
		slices.ContainsFunc(g, func(glob string) bool { return matchesName(glob, sandbox) && matchesProvider(glob, p) })
}

// MatchProvider reports whether the globs can match any sandbox of a provider.
func (g Globs) MatchProvider(p store.Provider) bool {
	return len(g) == 0 || slices.ContainsFunc(g, func(glob string) bool { return matchesProvider(glob, p) })
}

// ForName returns the globs that match a sandbox's name. It reports false if there are none.
func (g Globs) ForName(sandbox string) (_ Globs, found bool) {
	matching := slices.DeleteFunc(slices.Clone(g), func(glob string) bool { return !matchesName(glob, sandbox) })
	return matching, len(g) == 0 || len(matching) > 0
}

// Only returns the name of the one provider or pool that the globs are limited to, or "" if there is no such name.
func (g Globs) Only() (name string) {
	for _, glob := range g {
		_, pattern := splitGlob(glob)
		if hasWildcard(pattern) || name != "" && name != pattern {
			return ""
		}
		name = pattern
	}
	return name
}

// matchAll reports whether the globs leave out no sandbox.
func (g Globs) matchAll() bool { return wire.MatchAllSandboxes(g) }

// include reports whether one of the globs matches every sandbox that inner can ever match. It may overlook that in a
// complicated case.
func (g Globs) include(inner string, isProvider func(name string) bool) bool {
	innerName, innerProvider := splitGlob(inner)
	return len(g) == 0 || slices.ContainsFunc(g, func(outer string) bool {
		outerName, outerProvider := splitGlob(outer)
		if !patternIncludes(outerName, innerName) || !patternIncludes(outerProvider, innerProvider) {
			return false
		}
		// A name that fits a wildcard may be a pool's, whose hosts the wildcard does not match.
		couldBePool := outerProvider != "*" && outerProvider != innerProvider && !hasWildcard(innerProvider)
		return !couldBePool || isProvider(innerProvider)
	})
}

func patternIncludes(outer, inner string) bool {
	switch {
	case outer == inner:
		return true
	case !hasWildcard(inner):
		return match(outer, inner)
	case strings.ContainsAny(outer, "?["):
		return false
	}
	// Only a star of the outer pattern can match the character that takes the place of each inner wildcard.
	return match(outer, store.ReplaceWildcards(inner, "#"))
}

// checkNoPoolByWildcard refuses a glob whose wildcards seem to be meant for one of the pools.
func checkNoPoolByWildcard(glob string, pools []string) error {
	_, pattern := splitGlob(glob)
	if pattern == "*" || !hasWildcard(pattern) {
		return nil
	}
	for _, pool := range pools {
		if match(pattern, pool) {
			const message = "the glob %s fits the pool %s, but a wildcard after the @ matches only the names of providers"
			return copywork.Errorf(copywork.InvalidRequest, message, glob, pool).
				WithRemedy("End the glob in @" + pool + ", or write one that fits no pool's name.")
		}
	}
	return nil
}

// checkGlob refuses a malformed glob.
func checkGlob(glob string) error {
	sandbox, provider := splitGlob(glob)
	_, nameErr := path.Match(sandbox, "")
	_, providerErr := path.Match(provider, "")
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-*?[]^"
	wellFormed := nameErr == nil && providerErr == nil && strings.Trim(sandbox+provider, allowed) == ""
	hasEmptyPart := glob == "" || strings.HasPrefix(glob, "@") || strings.HasSuffix(glob, "@")
	if !wellFormed || hasEmptyPart || len(glob) > 512 {
		return copywork.Errorf(copywork.InvalidRequest, "%.600q is not a sandbox glob", glob).
			WithRemedy("Write one such as 'job-*' or 'job-*@host-1'.")
	}
	return nil
}
