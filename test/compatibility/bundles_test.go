//go:build releases

package compatibility

import (
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestAnAgentOfTheFirstReleasePlacesBundlesWithoutACache(t *testing.T) {
	first, today := firstAndToday(t)
	s := newFixture(t, today, today)
	host := s.addHost("host", first)
	testkit.WriteFile(t, s.Path("tree/large"), large)
	s.sluice("bundle", "create", "tree", "--name", "tree").OK()
	s.sluice("bundle", "place", "tree", "box:/a", "box:/b").OK()
	s.sluice("cp", "box:/a", "box:/c").OK()
	for _, dir := range []string{"a", "b", "c"} {
		holds(t, inBox(host, dir+"/large"), large)
	}

	// The first release's client lists works of the new kind too.
	s.cli = first
	rig.Contains(t, s.sluice("work", "ls").OK().Stdout, "bundle")
}

func TestAHubOfTheFirstReleaseRefusesBundles(t *testing.T) {
	first, today := firstAndToday(t)
	s := newFixture(t, first, today)
	host := s.addHost("host", today)
	testkit.WriteFile(t, inBox(host, "f"), large)
	for _, command := range []string{"bundle create box:/f", "bundle ls", "cp box:/f box:/g"} {
		s.sluice(strings.Fields(command)...).Fails(1, copywork.Unsupported, "Upgrade the hub")
	}
}
