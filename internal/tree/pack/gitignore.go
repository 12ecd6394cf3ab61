package pack

import (
	"cmp"
	"context"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/scope"
)

// gitRules returns the ignore rules that are in force in a directory. Without GitIgnore, they ignore nothing.
func (s *Source) gitRules(v tree.Volume, dir copywork.Path, skip func(copywork.Skip)) (*scope.Scope, error) {
	return scope.New(v, dir, copywork.Selection{GitIgnore: s.sel.GitIgnore}, skip)
}

// isIgnored reports whether git's rules leave out an item as a whole.
func (s *Source) isIgnored(item Item, isDir bool) (bool, error) {
	if !s.sel.GitIgnore {
		return false, nil
	}
	dir := item.Path
	if !isDir {
		dir = dir.Dir()
	}
	rules, err := s.gitRules(item.Volume, dir, nil)
	if err != nil {
		return false, err
	}
	defer rules.Close()
	if isDir {
		return rules.IsIgnored(), nil
	}
	return rules.Ignores(item.Path.Base().String(), false)
}

// checkNotIgnored refuses the only item of a copy if git's rules leave it out.
func (s *Source) checkNotIgnored(item Item, isDir bool) error {
	ignored, err := s.isIgnored(item, isDir)
	if ignored {
		return scope.ErrSourceIgnored
	}
	return err
}

// packDirWithRules is packDir with the directory's ignore rules in force. name is empty for the item itself.
func (p *packer) packDirWithRules(
	ctx context.Context,
	dir tree.Dir,
	name, rel string,
	info tree.Info,
	send bool,
) (err error) {
	outer := p.rules
	defer func() { p.rules = outer }()
	if name == "" {
		p.rules, err = p.gitRules(p.item.Volume, p.item.Path, p.skipRules)
	} else {
		p.rules, err = outer.Enter(dir, name)
	}
	if err != nil {
		return err
	}
	defer p.rules.Close()
	if p.rulesErr != nil {
		return p.rulesErr
	}
	return p.packDir(ctx, dir, rel, info, send)
}

// skipRules reports an ignore file that could not be read.
func (p *packer) skipRules(skip copywork.Skip) {
	why := copywork.Errorf(skip.Reason, "%s", skip.Detail)
	p.rulesErr = cmp.Or(p.rulesErr, p.job.Skip(p.sel.Strict, skip.Path, why))
}
