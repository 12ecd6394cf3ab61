package runner

import (
	"slices"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// Targets returns the paths that a request reads or changes. Each stands for itself and everything below it.
// isDirectory matters because a copy or move lands inside its destination if that is a directory, and otherwise takes
// the destination's own name.
func Targets(req copywork.Request, isDirectory func(copywork.Path) bool) []copywork.Path {
	return handlers[req.Kind].targetsOf(req, isDirectory)
}

// Depth returns how many levels below its path a request reads. shallow is false if it covers the whole tree.
func Depth(req copywork.Request) (depth int, shallow bool) { return handlers[req.Kind].depthOf(req) }

// Leading returns an isDirectory function for [Targets]. It accepts the given directories and their ancestors.
func Leading(directories []copywork.Path) func(copywork.Path) bool {
	return func(path copywork.Path) bool { return slices.ContainsFunc(directories, path.Contains) }
}

func copyTargets(req copywork.Request, isDirectory func(copywork.Path) bool) []copywork.Path {
	makesDirectoryForFile := req.Placement.Directory && req.Shape.Format == copywork.FormatFile
	if isDirectory(req.Path) || makesDirectoryForFile {
		return []copywork.Path{req.Path.Join(req.Placement.Name)}
	}
	return []copywork.Path{req.Path}
}

func moveTargets(req copywork.Request, isDirectory func(copywork.Path) bool) []copywork.Path {
	if isDirectory(req.To) {
		return moveReach(req)
	}
	return []copywork.Path{req.Path, req.To}
}

func moveReach(req copywork.Request) []copywork.Path {
	return []copywork.Path{req.Path, req.To.Join(req.Path.Base())}
}

// reach returns the deepest paths at which the work may start to act, with its destination last.
func (r *run) reach() []copywork.Path { return r.handler.reachOf(r.Work.Request) }

// locate looks at the sandbox to learn the targets of a change. It fails if an earlier work overlaps them.
func (r *run) locate() ([]copywork.Path, error) {
	var directories []copywork.Path
	for _, path := range r.reach() {
		deepest, err := deepestDirectory(r.volume.Root, path.Dir())
		if err != nil {
			return nil, copywork.AsError(err).Within("cannot look at " + r.volume.Prefix + path.String())
		}
		directories = append(directories, deepest)
	}
	if !r.Turn.Locate(directories) {
		return nil, errNotItsTurn
	}
	return r.handler.targetsOf(r.Work.Request, Leading(directories)), nil
}

// deepestDirectory returns the longest prefix of path that is a directory.
func deepestDirectory(root tree.Dir, path copywork.Path) (copywork.Path, error) {
	names := path.Names()
	dir, depth, err := descend(root, names)
	if depth > 0 {
		_ = dir.Close()
	}
	for range names[depth:] {
		path = path.Dir()
	}
	return path, err
}

// descend opens as many of names as are directories. If depth is 0, dir is root itself. Otherwise the caller must
// close dir, even after an error. descend returns only transient errors: the work itself will meet and explain others.
func descend(root tree.Dir, names []copywork.Name) (dir tree.Dir, depth int, _ error) {
	dir = root
	for _, name := range names {
		next, err := dir.OpenDir(name.String())
		if transient.Is(err) {
			return dir, depth, err
		}
		if err != nil {
			break
		}
		if depth > 0 {
			_ = dir.Close()
		}
		dir = next
		depth++
	}
	return dir, depth, nil //nolint:nilerr // the path ends where a directory cannot be opened
}

// covers reports whether path is one of ancestors, or lies below one of them.
func covers(ancestors []copywork.Path, path copywork.Path) bool {
	return slices.ContainsFunc(ancestors, func(p copywork.Path) bool { return p.Contains(path) })
}
