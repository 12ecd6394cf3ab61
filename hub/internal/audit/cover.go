package audit

import (
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/op"
)

// Cover is a path that a work has read or changed, together with how far below that path the work has reached. It is
// written as PATH//REACH, so the covers of everything inside a directory sort together.
type Cover string

// The reaches of a cover.
const (
	pathAlone = "0"
	entries   = "1"
	wholeTree = "*"
)

// maxCoverPath keeps a cover within the size of a key in PostgreSQL's indexes.
const maxCoverPath = 1000

// newCover widens the cover of a path that is too long to the whole tree of one of its parents.
func newCover(path copywork.Path, reach string) Cover {
	text := coverPath(path)
	if len(text) > maxCoverPath {
		text = text[:strings.LastIndexByte(text[:maxCoverPath+1], '/')]
		reach = wholeTree
	}
	return Cover(text + "//" + reach)
}

// coverPath returns "" for the root. Its text is valid UTF-8.
func coverPath(path copywork.Path) string {
	return strings.TrimSuffix(copywork.Printable(path.String()), "/")
}

// Attempted returns the cover of a request that named path, and was refused.
func Attempted(path copywork.Path) Cover { return newCover(path, pathAlone) }

// Inside returns the range that has the covers of path itself and of everything below it. It excludes end.
func Inside(path copywork.Path) (first, end Cover) {
	const afterSlash = "0"
	text := coverPath(path)
	return Cover(text + "/"), Cover(text + afterSlash)
}

// Above returns the covers of the directories above path that reach down to it.
func Above(path copywork.Path) (covers []Cover) {
	if !path.IsRoot() {
		covers = append(covers, newCover(path.Dir(), entries))
	}
	for dir := path; !dir.IsRoot(); {
		dir = dir.Dir()
		covers = append(covers, newCover(dir, wholeTree))
	}
	return slices.Compact(covers)
}

// coversOf returns what a work has read or changed, or may have. A pattern does not narrow a cover.
func coversOf(w work.Work) []Cover {
	operation := w.Op()
	switch {
	case operation.Effect == op.RunsCommand:
		return []Cover{newCover(copywork.Path{}, wholeTree)}
	case operation.Reach == op.NoPath:
		return nil
	}
	reach := wholeTree
	switch {
	case operation.Reach == op.PathAlone:
		reach = pathAlone
	case operation.Reach == op.EntriesUnlessRecursive && !w.Request.Recursive && w.Request.Selection.MaxDepth <= 1:
		reach = entries
	}
	var covers []Cover
	for _, path := range pathsOf(w) {
		if cover := newCover(path, reach); !slices.Contains(covers, cover) {
			covers = append(covers, cover)
		}
	}
	return covers
}

// pathsOf returns the paths that a work's caller has given, and those to which its provider says that they led.
func pathsOf(w work.Work) []copywork.Path {
	req := w.Request
	receipt := w.CurrentReceipt()
	paths := []copywork.Path{req.Path}
	if receipt.Resolved != nil {
		paths = append(paths, *receipt.Resolved)
	}
	landed, err := copywork.ParsePath(receipt.Path)
	if err != nil {
		landed = req.Path
	}
	// A copy that has landed under its own name inside a directory has changed nothing else there.
	if name := req.Placement.Name; !name.IsZero() && landed == paths[len(paths)-1].Join(name) {
		return []copywork.Path{req.Path.Join(name), landed}
	}
	if slices.Contains(w.Op().Options, op.To) {
		paths = append(paths, req.To)
	}
	return append(paths, landed)
}
