package scope

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// FuzzIgnoreRules compares the rules of an ignore file with a model that turns each line into a regular expression.
func FuzzIgnoreRules(f *testing.F) {
	f.Add("*.log\n!keep.log\n", "a/keep.log", false)
	f.Add("\uFEFFbuild/\r\n# comment\n", "src/build", true)
	f.Add("build/\n", "build/a", false)
	f.Add("build/\n", "build", false)
	f.Add("/a/**/b?\nc/**\n", "a/x/y/bc", false)
	f.Add("a\\  \n\\#b\n", "a ", false)
	f.Add("a /\nb\\\n", "a ", true)
	f.Add("a\x00b\n", "a", false)
	f.Fuzz(func(t *testing.T, text, rel string, isDir bool) {
		// The model has no bracket expressions and no escaped slashes, which the library alone interprets.
		isModeled := !strings.Contains(text, "[") && !strings.Contains(text, `\/`)
		if !isModeled || len(text)+len(rel) > 1000 || slices.Contains(strings.Split(rel, "/"), "") {
			return
		}
		rules := measureRules(".gitignore", patternsIn([]byte(text)))
		rules.compile()
		ignored, decided := rules.match(rel, isDir)
		wantIgnored, wantDecided := matchPlainly(text, rel, isDir)
		if ignored != wantIgnored || decided != wantDecided {
			t.Errorf("%q on %q: ignored is %v and decided is %v, want %v and %v",
				text, rel, ignored, decided, wantIgnored, wantDecided)
		}
	})
}

// trimmedLine captures a line without its unescaped trailing spaces. It does not match a line that ends in an escape.
var trimmedLine = regexp.MustCompile(`^((?:\\.|[^\\])*?) *$`)

func matchPlainly(text, rel string, isDir bool) (ignored, decided bool) {
	for line := range strings.SplitSeq(oneRunePerByte(strings.TrimPrefix(text, "\uFEFF")), "\n") {
		line, _, _ = strings.Cut(strings.TrimSuffix(line, "\r"), "\x00")
		trimmed := trimmedLine.FindStringSubmatch(line)
		if trimmed == nil || strings.HasPrefix(line, "#") {
			continue
		}
		pattern, negated := strings.CutPrefix(trimmed[1], "!")
		pattern, dirOnly := strings.CutSuffix(pattern, "/")
		if (isDir || !dirOnly) && toRegexp(pattern).MatchString(oneRunePerByte(rel)) {
			ignored = !negated
			decided = true
		}
	}
	return ignored, decided
}

// oneRunePerByte lets a regular expression match byte by byte, as git does.
func oneRunePerByte(text string) string {
	var out strings.Builder
	for _, b := range []byte(text) {
		out.WriteRune(rune(b))
	}
	return out.String()
}

var patternToken = regexp.MustCompile(`\\.|.`)

func toRegexp(pattern string) *regexp.Regexp {
	expression := "(?s)^"
	if !strings.Contains(pattern, "/") {
		expression += "(.*/)?"
	}
	for segment := range strings.SplitSeq(strings.TrimPrefix(pattern, "/"), "/") {
		if len(segment) > 1 && strings.Trim(segment, "*") == "" {
			expression += "(.*/)?"
			continue
		}
		expression += patternToken.ReplaceAllStringFunc(segment, translateToken) + "/"
	}
	// A final "**" needs at least one name.
	if start, found := strings.CutSuffix(expression, "(.*/)?"); found {
		return regexp.MustCompile(start + ".+$")
	}
	return regexp.MustCompile(strings.TrimSuffix(expression, "/") + "$")
}

func translateToken(token string) string {
	switch token {
	case "*":
		return "[^/]*"
	case "?":
		return "[^/]"
	}
	return regexp.QuoteMeta(strings.TrimPrefix(token, `\`))
}
