package scope

import (
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
)

// A sync applies the ignore rules of its source to the entries of its destination, which are on another machine.
// This file takes the rules out of a scope, and makes a scope from them again.

// Rule is one pattern of an ignore file. The zero Rule says that a repository starts at the directory, so that the
// rules of the directories above it end there.
type Rule struct {
	// Lead is the path from the ignore file's directory down to the top directory, with a final slash. It is empty
	// unless the file lies above the top directory.
	Lead    string
	Pattern string
}

// Rules returns the rules that the directory adds to those of its parent's scope, lowest precedence first.
func (s *Scope) Rules() []Rule {
	var rules []Rule
	for file := s.git.rules; file != s.inherited; file = file.outer {
		for _, pattern := range slices.Backward(file.patterns) {
			rules = append(rules, Rule{Lead: s.git.prefix[file.prefixBytes:], Pattern: pattern})
		}
	}
	if s.isRepository {
		rules = append(rules, Rule{})
	}
	slices.Reverse(rules)
	return rules
}

var errBadRules = copywork.Errorf(copywork.BadArchive, "the ignore rules in the list of files are malformed")

// Replay returns the scope of a top directory that had these rules, which may come from an untrusted peer. The caller
// must Close it.
func Replay(rules []Rule) (*Scope, error) {
	s := &Scope{walk: &walk{gitIgnore: true, cost: newCost()}}
	s.walk.top = s
	for _, rule := range rules {
		if len(rule.Lead) > len(s.git.prefix) {
			s.git.prefix = rule.Lead
		}
	}
	return s.replay(rules)
}

// EnterReplayed is [Scope.Enter] for a subdirectory that had these rules.
func (s *Scope) EnterReplayed(name string, rules []Rule) (*Scope, error) {
	return s.child(name).replay(rules)
}

func (s *Scope) replay(rules []Rule) (*Scope, error) {
	for len(rules) > 0 {
		if rules[0].Pattern == "" {
			s.git.rules = nil
			rules = rules[1:]
			continue
		}
		lead := rules[0].Lead
		var patterns []string
		for len(rules) > 0 && len(patterns) < maxPatterns && rules[0].Lead == lead && rules[0].Pattern != "" {
			patterns = append(patterns, rules[0].Pattern)
			rules = rules[1:]
		}
		if err := s.addReplayed(lead, patterns); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

func (s *Scope) addReplayed(lead string, patterns []string) error {
	above, found := strings.CutSuffix(s.git.prefix, lead)
	// A line end would make several patterns out of one that is counted once.
	if !found || slices.ContainsFunc(patterns, func(p string) bool { return strings.Contains(p, "\n") }) {
		return errBadRules
	}
	shown := "the source's " + tree.Join(s.rel, ".gitignore")
	return s.addFile(measureRules(shown, slices.Values(patterns)), len(above))
}
