package dirsync

import (
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree/internal/record"
	"example.com/sluice/internal/tree/scope"
)

// With GitIgnore, each side's index leaves out what that side's own rules ignore. The index of the source also carries
// its rules, because the destination may not have them: they may be new, or lie above the source, or be in .git.

// topRules returns the ignore rules of the top directory. Without GitIgnore, they ignore nothing.
func (s *scanner) topRules() (*scope.Scope, error) {
	skip := func(skip copywork.Skip) { s.job.Receipt.AddSkips(1, skip) }
	rules, err := scope.New(s.v, s.req.Path, copywork.Selection{GitIgnore: s.req.Selection.GitIgnore}, skip)
	if err != nil {
		return nil, err
	}
	if s.isSource() && rules.IsIgnored() {
		rules.Close()
		return nil, scope.ErrSourceIgnored
	}
	// A destination is often a directory that its repository ignores, such as build.
	rules.Unignore()
	return rules, nil
}

func (s *scanner) isSource() bool   { return s.req.Selection.Directory }
func (s *scanner) listsRules() bool { return s.req.Selection.GitIgnore && s.isSource() }

func (s *scanner) emitRules(in level) error {
	if !s.listsRules() {
		return nil
	}
	for _, rule := range in.rules.Rules() {
		if max(len(rule.Lead), len(rule.Pattern)) > record.MaxText {
			const message = "an ignore rule for %s/ is longer than the limit of %d bytes"
			return copywork.Errorf(copywork.LimitExceeded, message, in.rel, record.MaxText).
				WithRemedy("Shorten that pattern, or leave out --gitignore.")
		}
		if err := s.emit(in.depth, record.Record{Kind: record.Rule, Name: rule.Lead, Text: rule.Pattern}); err != nil {
			return err
		}
	}
	return nil
}

// applyGitRules excludes the entries of the destination that the source's rules ignore.
func (d *Diff) applyGitRules() error {
	if !d.rules.Selection.GitIgnore {
		return nil
	}
	for _, skip := range slices.Concat(d.src.Skipped, d.dst.Skipped) {
		if err := d.skip(skip.Path, copywork.Errorf(skip.Reason, "%s", skip.Detail)); err != nil {
			return err
		}
	}
	excludeGitDirs(&d.src.top)
	rules, err := scope.Replay(d.src.top.rules)
	if err != nil {
		return err
	}
	defer rules.Close()
	return excludeIgnored(rules, &d.src.top, &d.dst.top)
}

// excludeGitDirs keeps a provider from writing a repository's hooks or configuration, whatever it has listed. Some
// filesystems take .GIT for .git.
func excludeGitDirs(dir *node) {
	for i := range dir.children {
		child := &dir.children[i]
		if strings.EqualFold(child.Name, ".git") {
			child.exclude()
		}
		excludeGitDirs(child)
	}
}

// excludeIgnored applies the rules of the source's directory src, which is nil if there is none, to the entries of dst.
func excludeIgnored(rules *scope.Scope, src, dst *node) error {
	for i := range dst.children {
		entry := &dst.children[i]
		namesake := src.child(entry.Name)
		if entry.Kind >= record.Excluded {
			continue
		}
		if namesake == nil || namesake.Kind != entry.Kind {
			ignored, err := rules.Ignores(entry.Name, entry.Kind.IsDir())
			if err != nil {
				return err
			}
			if ignored {
				entry.exclude()
			}
		}
		if err := excludeIgnoredBelow(rules, namesake, entry); err != nil {
			return err
		}
	}
	return nil
}

func excludeIgnoredBelow(outer *scope.Scope, src, dst *node) error {
	if len(dst.children) == 0 {
		return nil
	}
	var added []scope.Rule
	if src != nil {
		added = src.rules
	}
	rules, err := outer.EnterReplayed(dst.Name, added)
	if err != nil {
		return err
	}
	defer rules.Close()
	return excludeIgnored(rules, src, dst)
}

func (n *node) exclude() { *n = node{Record: record.Record{Name: n.Name, Kind: record.Excluded}} }
