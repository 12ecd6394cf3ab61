// Package filter applies the include and exclude patterns of a copy or sync. Start at [Filter.Match].
package filter

import (
	"path"
	"regexp"
	"runtime"
	"strings"

	"github.com/moby/patternmatcher"

	"example.com/sluice/copywork"
)

// Filter applies a Selection's patterns. Excludes win.
type Filter struct {
	include, exclude *patternmatcher.PatternMatcher // nil if there are none
}

// New compiles a selection's patterns.
func New(sel copywork.Selection) (f Filter, err error) {
	if f.include, err = compile(sel.Include); err == nil {
		f.exclude, err = compile(sel.Exclude)
	}
	return f, err
}

// Check reports the first pattern of sel that is malformed.
func Check(sel copywork.Selection) error {
	_, err := New(sel)
	return err
}

// caret finds each ^, which the matcher would take for an anchor, and the places where one is not.
var caret = regexp.MustCompile(`\\.|\[\^|\^`)

func escapeCaret(found string) string {
	if found == "^" {
		return `\^`
	}
	return found
}

func compile(patterns []string) (*patternmatcher.PatternMatcher, error) {
	var clean []string
	for _, given := range patterns {
		text, negated := strings.CutPrefix(strings.TrimSpace(given), "!")
		if text == "" && !negated {
			continue
		}
		// As in a .dockerignore, a leading slash means the top of the source.
		text = strings.TrimSpace(text)
		if text != "" {
			text = strings.TrimPrefix(path.Clean(text), "/")
		}
		if runtime.GOOS != "windows" { // where the matcher has no escapes
			text = caret.ReplaceAllStringFunc(text, escapeCaret)
		}
		// The matcher compiles a pattern at its first use, so use each one now.
		if _, err := patternmatcher.MatchesOrParentMatches("probe", []string{text}); err != nil || text == "" {
			return nil, copywork.Errorf(copywork.InvalidRequest, "%q is not a valid pattern", given).
				WithRemedy("Patterns have the syntax of a .dockerignore, such as **/*.xml.")
		}
		if negated {
			text = "!" + text
		}
		clean = append(clean, text)
	}
	if clean == nil {
		return nil, nil
	}
	return patternmatcher.New(clean)
}

func matches(m *patternmatcher.PatternMatcher, rel string) bool {
	// The matcher's "**" would stop at a newline in a name.
	ok, _ := m.MatchesOrParentMatches(strings.ReplaceAll(rel, "\n", "\uFFFD")) // compile saw any error
	return ok
}

// Match says whether rel is sent, and whether something below it might be.
func (f Filter) Match(rel string) (send, descend bool) {
	if f.exclude != nil && matches(f.exclude, rel) {
		return false, reachesBelow(f.exclude, true, rel)
	}
	send = f.include == nil || matches(f.include, rel)
	return send, send || reachesBelow(f.include, false, rel)
}

// reachesBelow reports whether a pattern with "!", or one without, could match inside dir.
func reachesBelow(m *patternmatcher.PatternMatcher, negated bool, dir string) bool {
	dir += "/"
	for _, p := range m.Patterns() {
		literal := p.String()
		if i := strings.IndexAny(literal, `*?[\`); i >= 0 {
			literal = literal[:i]
		}
		if p.Exclusion() == negated && (strings.HasPrefix(literal, dir) || strings.HasPrefix(dir, literal)) {
			return true
		}
	}
	return false
}

// NoMatchError returns the error for include patterns that matched nothing.
func NoMatchError(sel copywork.Selection) error {
	return copywork.Errorf(copywork.NotFound, "nothing matches %q", sel.Include).
		WithRemedy("Patterns are relative to the source; **/ matches any depth. --allow-empty accepts no match.")
}

// HasIncludes reports whether only what matches an include pattern is selected.
func (f Filter) HasIncludes() bool { return f.include != nil }
