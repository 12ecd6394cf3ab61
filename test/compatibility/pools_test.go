//go:build releases

package compatibility

import (
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestAnAgentOfTheFirstReleaseInAPoolIsNamedUntilItIsUpgraded(t *testing.T) {
	first, today := firstAndToday(t)
	s := newFixture(t, today, today)
	host := s.addHost("host", first)
	s.sluice("provider", "set", "host", "--pool", "ci").OK()
	s.sluice("stat", "box@host:/").OK()
	s.sluice("stat", "box@ci:/").Fails(1, copywork.SandboxNotFound, "host: its agent is too old")

	host.Stop().OK()
	s.startHost(host, today)
	s.sluice("stat", "box@ci:/").OK()
	testkit.Eventually(t, "the warning has gone", func() bool {
		return rig.Decode[client.Provider](t, s.sluice("provider", "show", "--json", "host").OK().Stdout).PoolWarning == ""
	})
}
