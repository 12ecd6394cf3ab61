package scope

import (
	"errors"
	"io/fs"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

const gitDir = ".git"

// gitState holds the ignore rules that are in force in one directory.
type gitState struct {
	// rules is the ignore file with the highest precedence. It links to the others.
	rules *ruleFile
	// prefix is the directory's path from the first directory whose rules count. It is empty or ends in a slash.
	prefix string
	// insideIgnored says that the directory or one of its parents is ignored. No rule can then include an entry.
	insideIgnored bool
}

func (g gitState) below(name string) gitState {
	g.prefix += name + "/"
	return g
}

func (g gitState) ignores(name string, isDir bool, c *cost) (bool, error) {
	if name == gitDir || g.insideIgnored {
		return true, nil
	}
	c.startEntry()
	path := g.prefix + name
	for file := g.rules; file != nil; file = file.outer {
		rel := path[file.prefixBytes:]
		if err := c.spend(file, name, rel); err != nil {
			return false, err
		}
		if ignored, decided := file.match(rel, isDir); decided {
			return ignored, nil
		}
	}
	return false, nil
}

// readRulesDownTo reads the ignore files from the top of the repository that holds path down to path itself.
// Outside a repository, it reads only the ignore file of path.
func (s *Scope) readRulesDownTo(path copywork.Path) error {
	v := s.walk.v
	if v.Outer != nil {
		outer, root, err := v.Outer()
		if err != nil {
			return v.Explain(v.Show(path), err)
		}
		defer outer.Root.Close()
		for _, name := range path.Names() {
			root = root.Join(name)
		}
		v = outer
		path = root
	}
	first := path
	err := eachDirDownTo(v, path, func(dir tree.Dir, at copywork.Path) error {
		found, err := isRepository(dir)
		if found {
			first = at
		}
		return err
	})
	if err != nil {
		return err
	}
	return eachDirDownTo(v, path, func(dir tree.Dir, at copywork.Path) error {
		if len(at.String()) < len(first.String()) {
			return nil
		}
		if at != first {
			name := at.Base().String()
			ignored, err := s.git.ignores(name, true, &s.walk.cost)
			if err != nil {
				return err
			}
			s.git = s.git.below(name)
			s.git.insideIgnored = ignored
		}
		if at == path {
			return s.readRules(dir, "")
		}
		return s.readRules(dir, v.Show(at))
	})
}

// eachDirDownTo visits the root, and then each directory on the way to path, including path.
func eachDirDownTo(v tree.Volume, path copywork.Path, visit func(tree.Dir, copywork.Path) error) error {
	dir := v.Root
	defer func() { v.Release(dir) }()
	var at copywork.Path
	for _, name := range path.Names() {
		if err := visit(dir, at); err != nil {
			return v.Explain(v.Show(at), err)
		}
		at = at.Join(name)
		next, err := dir.OpenDir(name.String())
		if err != nil {
			return v.ExplainDir(dir, name.String(), v.Show(at), err)
		}
		v.Release(dir)
		dir = next
	}
	if err := visit(dir, at); err != nil {
		return v.Explain(v.Show(at), err)
	}
	return nil
}

// isRepository reports whether dir is the top of a working tree. In a submodule or a linked worktree, .git is a file.
func isRepository(dir tree.Dir) (bool, error) {
	info, err := dir.Lstat(gitDir)
	if err != nil {
		return false, transient.Only(err)
	}
	if !info.Mode.IsDir() {
		return true, nil
	}
	git, err := dir.OpenDir(gitDir)
	if err != nil {
		return false, transient.Only(err)
	}
	defer git.Close()
	_, err = git.Lstat("HEAD")
	return err == nil, transient.Only(err)
}

// readRules adds the ignore files of dir, which messages show as at. The rules of one repository do not reach into
// another.
func (s *Scope) readRules(dir tree.Dir, at string) error {
	found, err := isRepository(dir)
	if err != nil {
		return s.walk.v.Explain(tree.Join(at, gitDir), err)
	}
	if found {
		s.git = gitState{}
		s.inherited = nil
		s.isRepository = true
		text, err := readExclude(dir)
		if err := s.addRules(tree.Join(at, ".git/info/exclude"), text, err); err != nil {
			return err
		}
	}
	text, err := readIgnoreFile(dir, ".gitignore")
	return s.addRules(tree.Join(at, ".gitignore"), text, err)
}

// addRules takes the outcome of reading the ignore file that messages show as at.
func (s *Scope) addRules(at string, text []byte, readErr error) error {
	w := s.walk
	switch {
	case transient.Is(readErr):
		return w.v.Explain(at, readErr)
	case errors.Is(readErr, errTooLarge):
		return limitError("%s is larger than the limit of %d bytes for an ignore file", at, maxFileBytes)
	case errors.Is(readErr, fs.ErrNotExist):
		return nil
	case readErr != nil:
		if w.skip != nil {
			why := w.v.Explain(at, readErr)
			w.skip(copywork.Skip{Path: at, Reason: why.Code, Detail: why.Message + ", so its rules were not applied"})
		}
		return nil
	}
	return s.addFile(measureRules(at, patternsIn(text)), len(s.git.prefix))
}

// addFile gives file the highest precedence. Its patterns are relative to the first prefixBytes of a path.
func (s *Scope) addFile(file *ruleFile, prefixBytes int) error {
	if file.count == 0 {
		return nil
	}
	file.outer = s.git.rules
	file.prefixBytes = prefixBytes
	memory, err := s.walk.cost.reserve(file)
	if err != nil {
		return err
	}
	s.memory += memory
	file.compile()
	s.git.rules = file
	return nil
}

// readExclude reads .git/info/exclude. If .git is a file, the repository's data is elsewhere, and is not read.
func readExclude(dir tree.Dir) ([]byte, error) {
	if info, err := dir.Lstat(gitDir); err != nil || info.Mode.IsRegular() {
		return nil, err
	}
	git, err := dir.OpenDir(gitDir)
	if err != nil {
		return nil, err
	}
	defer git.Close()
	info, err := git.OpenDir("info")
	if err != nil {
		return nil, err
	}
	defer info.Close()
	return readIgnoreFile(info, "exclude")
}

var errTooLarge = errors.New("the ignore file is too large")

func readIgnoreFile(dir tree.Dir, name string) ([]byte, error) {
	// Lstat reports a mount that is closed to the caller, and Open may not.
	if _, err := dir.Lstat(name); err != nil {
		return nil, err
	}
	file, info, err := dir.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info.Size > maxFileBytes {
		return nil, errTooLarge
	}
	return tree.ReadUpTo(file, make([]byte, info.Size), 0)
}
