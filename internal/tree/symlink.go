package tree

import (
	"strings"
	"unicode"

	"example.com/sluice/copywork"
)

// CouldLeave reports whether a link at path might resolve outside the copy. A
// ".." is safe only at the start of a target, where it climbs real directories;
// after a name it climbs from wherever that name leads, and that may be a link.
func CouldLeave(path copywork.Path, target string) bool {
	if IsAbsolute(target) {
		return true
	}
	room := len(path.Names()) - 1
	descended := false
	for part := range strings.SplitSeq(target, "/") {
		switch {
		case part == "" || part == ".":
		case part == ".." && !descended && room > 0:
			room--
		case strings.Contains(`\`+part+`\`, `\..\`):
			return true
		default:
			descended = true
		}
	}
	return false
}

// IsAbsolute reports whether a link's target is absolute on any of the systems that a client runs on.
func IsAbsolute(target string) bool {
	hasDrive := len(target) >= 2 && target[1] == ':' && unicode.IsLetter(rune(target[0]))
	return hasDrive || strings.HasPrefix(target, "/") || strings.HasPrefix(target, `\`)
}

// OutwardLinkError returns the reason for skipping a link that could lead outside the copy.
func OutwardLinkError(path copywork.Path, target string) *copywork.Error {
	return copywork.Errorf(copywork.Symlink,
		"%s is a symlink to %q, which could lead out of the copy (--unsafe-links keeps it)", Relative(path), target)
}
