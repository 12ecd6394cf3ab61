package mcpserver

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"

	"example.com/sluice/copywork"
)

// FuzzToolArguments reads one argument as a path, as a glob for the name subject, and as the text to replace in the
// content subject.
func FuzzToolArguments(f *testing.F) {
	f.Add("a/../b\n\xff/\"\\n\"", "", "")
	f.Add("src/{a,b{c,d}}.*", "src/bd.go", "")
	f.Add(`[!a]\{b,c\}`, "x{b,c}", "")
	f.Add(`\[!a]`, "[!a]", "")
	f.Add(`[a[!]`, "!", "")
	f.Add(`[][!]`, "!", "")
	f.Add("b\nc", "a\r\nb\r\nc\r\n", "d\ne")
	f.Add("aa", "aaa", "b")
	f.Fuzz(func(t *testing.T, argument, subject, newText string) {
		checkShownPath(t, argument)
		checkGlob(t, argument, subject)
		checkEdit(t, subject, replacement{OldText: argument, NewText: newText})
	})
}

// checkShownPath checks that a path is shown on one printable line, which names the same file when it comes back.
func checkShownPath(t *testing.T, text string) {
	want := path.Clean("/" + text)
	shown := showPath(want)
	got, err := (&server{}).resolve(shown)
	if err != nil || got.Path != want || copywork.Printable(shown) != shown {
		t.Errorf("%q is shown as %q, which names %q: %v", want, shown, got.Path, err)
	}
}

var emptyAlternative = regexp.MustCompile(`[{,][,}]`)

// checkGlob checks that a glob's patterns match the names that the glob matches.
func checkGlob(t *testing.T, glob, name string) {
	// Package doublestar takes exponential time for long globs, and overlooks a class inside braces.
	if len(glob) > 24 || len(name) > 24 || name == "" || strings.Contains(glob, "[") && strings.Contains(glob, "{") {
		return
	}
	// Arguments arrive in JSON, so they are valid UTF-8.
	if !utf8.ValidString(glob) || !utf8.ValidString(name) {
		return
	}
	// Package doublestar also fails to match "a" against "a*{}".
	if strings.Contains(glob, "*") && emptyAlternative.MatchString(glob) {
		return
	}
	patterns, err := toPatterns([]string{glob}, never)
	// Removing braces can join two stars, which then mean something else.
	if err != nil || slices.ContainsFunc(patterns, func(pattern string) bool { return strings.Contains(pattern, "**") }) {
		return
	}
	got := slices.ContainsFunc(patterns, func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, name) })
	if want := doublestar.MatchUnvalidated(glob, name); got != want {
		t.Errorf("%q became %q, whose match of %q is %v", glob, patterns, name, got)
	}
}

// checkEdit checks that an edit applies only where its text occurs once, and that it changes nothing else.
func checkEdit(t *testing.T, content string, e replacement) {
	got, err := applyEdits(t.Context(), content, []replacement{e})
	if strings.Contains(content, "\n") && !strings.Contains(strings.ReplaceAll(content, "\r\n", ""), "\n") {
		e = replacement{OldText: withCRLF(e.OldText), NewText: withCRLF(e.NewText)}
	}
	var starts []int
	for i := range len(content) {
		if e.OldText != "" && strings.HasPrefix(content[i:], e.OldText) {
			starts = append(starts, i)
		}
	}
	if (len(starts) == 1) != (err == nil) {
		t.Fatalf("%q is in %q at %v, and the edit has the error %v", e.OldText, content, starts, err)
	}
	if err == nil && got != content[:starts[0]]+e.NewText+content[starts[0]+len(e.OldText):] {
		t.Errorf("%q turned %q into %q", e, content, got)
	}
}

func withCRLF(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\n", "\r\n")
}
