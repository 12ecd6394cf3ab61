package mcpserver

import (
	"regexp"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// The tools take globs with braces, as the reference server does. The agent filters by the patterns of a
// .dockerignore, which have none. This file translates, so that the agent need not send what a glob leaves out.

const (
	maxGlobBytes = 4 << 10
	// maxPatterns bounds the patterns that a list of globs may expand to.
	maxPatterns = 256
)

// toPatterns returns the agent's patterns for some globs. If atAnyDepth is true for a glob, that glob matches in
// every directory, and not only at the top.
func toPatterns(globs []string, atAnyDepth func(glob string) bool) ([]string, error) {
	var pending, patterns []string
	for _, glob := range globs {
		if len(glob) > maxGlobBytes {
			return nil, invalid("a glob has %d bytes, and the limit is %d", len(glob), maxGlobBytes)
		}
		if glob == "" || strings.HasPrefix(glob, "!") || strings.HasPrefix(glob, "/") || !doublestar.ValidatePattern(glob) {
			return nil, invalid("%q is not a glob relative to path", glob).
				WithRemedy("Write one such as **/*.go or src/*.{js,ts}, with no / or ! at its start.")
		}
		pending = append(pending, glob)
	}
	for len(pending) > 0 {
		if len(pending)+len(patterns) > maxPatterns {
			return nil, invalid("the globs expand to more than %d patterns", maxPatterns).WithRemedy("Use fewer, or wildcards.")
		}
		glob := pending[0]
		alternatives := expandFirstBraces(glob)
		pending = append(pending[1:], alternatives...)
		if alternatives != nil {
			continue
		}
		if atAnyDepth(glob) {
			glob = "**/" + glob
		}
		patterns = append(patterns, escapeOrClass.ReplaceAllStringFunc(glob, negateWithCaret))
	}
	return patterns, nil
}

// escapeOrClass finds each escaped character and each whole class, since a "[!" inside either negates nothing.
// A "]" at the start of a class is one of its members.
var escapeOrClass = regexp.MustCompile(`(?s)\\.|\[[!^]?]?(\\.|[^]\\])*]`)

// negateWithCaret rewrites a class that starts with "[!", which a .dockerignore spells "[^".
func negateWithCaret(found string) string {
	if rest, isNegated := strings.CutPrefix(found, "[!"); isNegated {
		return "[^" + rest
	}
	return found
}

func never(string) bool              { return false }
func hasNoSlash(glob string) bool    { return !strings.Contains(strings.TrimSuffix(glob, "/"), "/") }
func hasNoAsterisk(glob string) bool { return !strings.Contains(glob, "*") }

// expandFirstBraces returns a glob for each alternative in the first pair of braces, or nil if there is no such pair.
func expandFirstBraces(glob string) []string {
	var alternatives []string
	var opening, start, depth int
	inClass := false
	for i := 0; i < len(glob); i++ {
		switch c := glob[i]; {
		case c == '\\':
			i++
		case inClass:
			inClass = c != ']'
		case c == '[':
			inClass = true
		case c == '{':
			depth++
			if depth == 1 {
				opening = i
				start = i + 1
			}
		case c == ',' && depth == 1:
			alternatives = append(alternatives, glob[start:i])
			start = i + 1
		case c == '}' && depth > 1:
			depth--
		case c == '}' && depth == 1:
			var globs []string
			for _, alternative := range append(alternatives, glob[start:i]) {
				globs = append(globs, glob[:opening]+alternative+glob[i+1:])
			}
			return globs
		}
	}
	return nil
}
