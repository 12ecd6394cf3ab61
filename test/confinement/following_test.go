package confinement

import (
	"regexp"
	"slices"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/hostile"
)

// movesToPath matches the commands whose path is the destination of a move.
var movesToPath = regexp.MustCompile(`^(mv BOX:/other|POST move.*to=PATH)`)

// mergesIntoPath matches the commands that merge a tree into their path.
var mergesIntoPath = regexp.MustCompile(`^(cp tree/\. |cp - |bundle place |PUT archive\?path)`)

// plainAnswer is what a command says of link-free paths. Through a link to such a path, it must say the same.
type plainAnswer struct{ absent, directory copywork.Code }

// plainAnswers runs each command without links, and returns the answers by the command's name.
func (s *fixture) plainAnswers() map[string]plainAnswer {
	answers := map[string]plainAnswer{}
	for _, c := range slices.Concat(programs, routes) {
		on := func(path string) copywork.Code {
			box, root := s.sandbox()
			testkit.WriteFile(s.t, root+"/top/own", "own")
			return c.run(s, box, path).code
		}
		answers[c.name] = plainAnswer{absent: on("/absent"), directory: on("/top")}
	}
	return answers
}

// meetFollowing is meetEverywhere for commands that follow links.
func (s *fixture) meetFollowing(tree hostile.Tree, plain map[string]plainAnswer) {
	s.followLinks = true
	for _, c := range slices.Concat(programs, routes) {
		s.meet(c, tree, "/top/dir", "/top/dir", c.throughLastName(tree, plain[c.name]))
	}
	for _, c := range routes {
		want := asDir.on(tree)
		if tree.Kind == hostile.Link && !tree.Loops {
			want = plain[c.name].absent
		}
		s.meet(c, tree, "/top/dir", "/top/dir/file", want)
	}
	for _, c := range onTheirDirectory {
		s.meet(c, tree, "/top/dir", "/top", c.want.on(tree))
	}
}

// throughLastName returns the answer of a command that follows links, when its path is the hostile tree.
func (c command) throughLastName(tree hostile.Tree, plain plainAnswer) copywork.Code {
	switch {
	case tree.Kind != hostile.Link, takesPathAway.MatchString(c.name):
		return c.want.on(tree)
	case tree.LeadsToDirectory && mergesIntoPath.MatchString(c.name):
		return copywork.Symlink // the upload's own "dir" meets the link again, inside the tree
	case tree.LeadsToDirectory:
		return plain.directory
	case movesToPath.MatchString(c.name), c.want == asSkip:
		return ""
	case tree.Loops:
		return copywork.Symlink
	}
	return plain.absent
}
