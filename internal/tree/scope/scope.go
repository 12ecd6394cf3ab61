// Package scope chooses the entries that a listing, a search or a watch covers. It applies the patterns, the depth
// and git's ignore rules that a [copywork.Selection] asks for. Start at [New].
package scope

import (
	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/internal/filter"
)

// Scope chooses among the entries of one directory. Entering a subdirectory gives a new Scope, and leaves this one
// as it was. The scopes that come from one call of [New] share their limits, so only one goroutine may use them at a
// time.
type Scope struct {
	walk *walk
	// rel is the directory's path relative to the top directory, and depth is the number of names in that path.
	rel   string
	depth int
	git   gitState
	// memory is what the ignore files that were read for this directory take.
	memory int
}

// walk is what all the scopes below one top directory share.
type walk struct {
	v         tree.Volume
	filter    filter.Filter
	maxDepth  int
	gitIgnore bool
	skip      func(copywork.Skip)
	top       *Scope
	cost      cost
}

// New returns the scope of the directory at path. The caller must Close it.
//
// An ignore file that cannot be read, such as a symlink, has no effect, as in git. New and [Scope.Enter] report such
// a file to skip, unless skip is nil. An ignore file that exceeds a limit is an error.
func New(v tree.Volume, path copywork.Path, sel copywork.Selection, skip func(copywork.Skip)) (*Scope, error) {
	patterns, err := filter.New(sel)
	if err != nil {
		return nil, err
	}
	s := &Scope{walk: &walk{
		v:         v,
		filter:    patterns,
		maxDepth:  sel.MaxDepth,
		gitIgnore: sel.GitIgnore,
		skip:      skip,
		cost:      newCost(),
	}}
	s.walk.top = s
	if !sel.GitIgnore {
		return s, nil
	}
	if err := s.readRulesDownTo(path); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Check reports whether the selection's patterns are valid. It is for a path that is a file, and so has no scope.
func Check(sel copywork.Selection) error {
	_, err := filter.New(sel)
	return err
}

// Enter returns the scope of the subdirectory name, which the caller has opened as dir. The caller must Close it.
func (s *Scope) Enter(dir tree.Dir, name string) (*Scope, error) {
	below := &Scope{walk: s.walk, rel: tree.Join(s.rel, name), depth: s.depth + 1}
	if !s.walk.gitIgnore {
		return below, nil
	}
	below.git = s.git.below(name)
	if err := below.readRules(dir, below.rel); err != nil {
		below.Close()
		return nil, err
	}
	return below, nil
}

// Match reports whether the entry name is in the scope, and whether it is a directory that may hold other entries
// that are. It fails if the guest's ignore rules take too much work to match.
func (s *Scope) Match(name string, isDir bool) (show, descend bool, err error) {
	w := s.walk
	show, descend = w.filter.Match(tree.Join(s.rel, name))
	descend = descend && isDir && (w.maxDepth == 0 || s.depth+1 < w.maxDepth)
	if !w.gitIgnore || !show && !descend {
		return show, descend, nil
	}
	ignored, err := s.git.ignores(name, isDir, &w.cost)
	if ignored || err != nil {
		return false, false, err
	}
	return show, descend, nil
}

// Close returns the memory of the directory's ignore rules to the budget. Closing the scope that [New] returned
// closes all the scopes below it too.
func (s *Scope) Close() {
	if s == s.walk.top {
		s.walk.cost.close()
		return
	}
	s.walk.cost.release(s.memory)
	s.memory = 0
}
