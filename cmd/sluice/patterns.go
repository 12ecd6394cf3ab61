package main

import (
	"path/filepath"
	"regexp"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

// gitIgnoreFile matches the usual names of the files in which git keeps its patterns.
var gitIgnoreFile = regexp.MustCompile(`(?i)gitignore[^/]*$|(^|/)\.git/info/exclude$|(^|/)git/ignore$`)

// readPatterns adds the patterns of the --exclude-from files to Exclude. It puts them first, so that a "!" in a file
// cannot undo an --exclude.
func (f *workFlags) readPatterns() error {
	var patterns []string
	for _, path := range f.excludeFrom {
		lines, err := config.ReadLines(path)
		if err != nil {
			return copywork.AsError(err).Within("--exclude-from")
		}
		if gitIgnoreFile.MatchString(filepath.ToSlash(path)) {
			warn("%s is read as a .dockerignore, whose syntax differs from git's. A pattern such as .env matches only at "+
				"the top of the source, so files that git ignores may be copied. Write **/.env to match at any depth, "+
				"or use --gitignore.", path)
		}
		for _, line := range lines {
			if pattern := strings.TrimSpace(line); pattern != "" && line[0] != '#' {
				patterns = append(patterns, pattern)
			}
		}
	}
	f.Exclude = append(patterns, f.Exclude...)
	f.excludeFrom = nil
	return nil
}
