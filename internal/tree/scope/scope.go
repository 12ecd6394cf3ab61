// Package scope chooses the entries that a listing, a search or a watch covers. It applies the patterns, the depth
// and git's ignore rules that a [copywork.Selection] asks for. Copies and syncs use it for git's rules alone. Start at
// [New].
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
	// inherited is the ignore file with the highest precedence among those that the parent's scope has too.
	inherited *ruleFile
	// isRepository says that the rules of the directories above were dropped, because a working tree starts here.
	isRepository bool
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

// Enter returns the scope of the subdirectory name, which the caller has opened as dir. The caller must Close it.
func (s *Scope) Enter(dir tree.Dir, name string) (*Scope, error) {
	below := s.child(name)
	if !s.walk.gitIgnore {
		return below, nil
	}
	if err := below.readRules(dir, below.rel); err != nil {
		below.Close()
		return nil, err
	}
	return below, nil
}

// child returns the scope of a subdirectory that has no ignore files.
func (s *Scope) child(name string) *Scope {
	below := &Scope{walk: s.walk, rel: tree.Join(s.rel, name), depth: s.depth + 1, inherited: s.git.rules}
	if s.walk.gitIgnore {
		below.git = s.git.below(name)
	}
	return below
}

// Ignores reports whether git's rules leave out the entry name. It does not apply the patterns or the depth.
func (s *Scope) Ignores(name string, isDir bool) (bool, error) {
	if !s.walk.gitIgnore {
		return false, nil
	}
	return s.git.ignores(name, isDir, &s.walk.cost)
}

// IsIgnored reports whether git's rules leave out the top directory itself, and so everything in it.
func (s *Scope) IsIgnored() bool { return s.git.insideIgnored }

// Unignore makes the entries of an ignored top directory depend on the rules that match them, like those of any other.
func (s *Scope) Unignore() { s.git.insideIgnored = false }

// ErrSourceIgnored is the error for a copy or sync whose whole source is ignored.
var ErrSourceIgnored = copywork.Errorf(copywork.NotFound, "git's ignore rules leave out the source itself").
	WithRemedy("Nothing was changed. Drop --gitignore to copy it.")

// Match reports whether the entry name is in the scope, and whether it is a directory that may hold other entries
// that are. It fails if the guest's ignore rules take too much work to match.
func (s *Scope) Match(name string, isDir bool) (show, descend bool, err error) {
	w := s.walk
	show, descend = w.filter.Match(tree.Join(s.rel, name))
	descend = descend && isDir && (w.maxDepth == 0 || s.depth+1 < w.maxDepth)
	if !show && !descend {
		return false, false, nil
	}
	ignored, err := s.Ignores(name, isDir)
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
