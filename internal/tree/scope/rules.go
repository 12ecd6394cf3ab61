package scope

import (
	"iter"
	"strings"

	"github.com/git-pkgs/gitignore"
)

// ruleFile holds the patterns of one ignore file.
type ruleFile struct {
	// shown is the file's path in messages.
	shown string
	// outer is the file that decides if no pattern of this file matches.
	outer *ruleFile
	// prefixBytes is how much of the start of a path names the directory to which the patterns are relative.
	prefixBytes int

	patterns []string
	// count is the number of patterns, and size is their length in bytes.
	count, size int
	// Matching an entry takes at most fixedSteps, plus nameSteps for each byte of its name, plus pathSteps for each
	// byte of its path.
	fixedSteps, nameSteps, pathSteps int64

	files, dirs gitignore.Matcher
}

// patternsIn yields the patterns in the text of an ignore file.
func patternsIn(text []byte) iter.Seq[string] {
	return func(yield func(string) bool) {
		for line := range strings.SplitSeq(strings.TrimPrefix(string(text), "\uFEFF"), "\n") {
			// A pattern is cloned so that it does not keep the file's comments in memory.
			if pattern := patternOf(line); pattern != "" && !yield(strings.Clone(pattern)) {
				return
			}
		}
	}
}

// measureRules returns a ruleFile that says what the patterns will cost once they are compiled.
func measureRules(shown string, patterns iter.Seq[string]) *ruleFile {
	f := &ruleFile{shown: shown}
	for pattern := range patterns {
		f.count++
		if f.count > maxPatterns {
			break
		}
		f.patterns = append(f.patterns, pattern)
		f.size += len(pattern)
		// The matcher looks through the rest of the pattern for the end of each "[:".
		steps := int64(len(pattern)) * int64(1+strings.Count(pattern, "[:"))
		switch {
		case !strings.Contains(pattern, "*"):
			f.fixedSteps += steps
		case strings.Contains(strings.TrimSuffix(pattern, "/"), "/"):
			f.pathSteps += steps
		default:
			f.nameSteps += steps
		}
	}
	return f
}

// patternOf returns the pattern on a line as git reads it, or "" for a comment or a blank line.
func patternOf(line string) string {
	line, _, _ = strings.Cut(strings.TrimSuffix(line, "\r"), "\x00")
	if strings.HasPrefix(line, "#") {
		return ""
	}
	pattern := strings.TrimRight(line, " ")
	if pattern != line && endsInEscape(pattern) {
		return pattern + " "
	}
	return pattern
}

func endsInEscape(pattern string) bool {
	return (len(pattern)-len(strings.TrimRight(pattern, `\`)))%2 == 1
}

// compile builds the matchers.
//
// The library tests each parent of a path before the path itself. That would be slow, and also wrong where a deeper
// ignore file has included a parent again. So each matcher ends in a rule that includes every directory, which settles
// the parents at once, and every entry is presented as a file. Directories get a matcher of their own, whose patterns
// have no trailing slash.
func (f *ruleFile) compile() {
	// The empty first line keeps the library from removing a second byte order mark.
	files := []byte("\n")
	dirs := []byte("\n")
	for _, pattern := range f.patterns {
		body, dirOnly := strings.CutSuffix(pattern, "/")
		if endsInEscape(body) {
			continue // In git, such a pattern matches nothing.
		}
		dirs = appendPattern(dirs, body)
		if !dirOnly {
			files = appendPattern(files, body)
		}
	}
	const includeParents = "!*/\n"
	f.files.AddPatterns(append(files, includeParents...), "")
	f.dirs.AddPatterns(append(dirs, includeParents...), "")
}

// appendPattern adds a line that the library reads as exactly pattern, whatever white space that ends in.
func appendPattern(text []byte, pattern string) []byte {
	if start, found := strings.CutSuffix(pattern, " "); found && !endsInEscape(start) {
		pattern = start + `\ `
	}
	return append(append(text, pattern...), "\r\n"...)
}

// match reports whether the last pattern that matches rel ignores it, and whether there is such a pattern.
func (f *ruleFile) match(rel string, isDir bool) (ignored, decided bool) {
	matcher := &f.files
	if isDir {
		matcher = &f.dirs
	}
	result := matcher.MatchDetail(rel)
	return result.Ignored, result.Matched
}
