package fleet

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// The simulation is true only as long as this holds.
func TestAnAgentWithNoBulkBytesHoldsOneConnection(t *testing.T) {
	r := rig.Start(t, rig.Options{})
	toHub := fmt.Sprintf(":%04X 01 ", netip.MustParseAddrPort(r.Link).Port()) // the far port, and "established"
	connections := func() int { return strings.Count(testkit.ReadFile(t, "/proc/net/tcp"), toHub) }
	r.Sluice("mkdir", "box:/dir").OK()
	testkit.Eventually(t, "the agent has one connection", func() bool { return connections() == 1 })
	testkit.WriteFile(t, r.Path("large"), testkit.NoiseString(1, 1<<20))
	r.Sluice("cp", "large", "box:/").OK()
	testkit.Eventually(t, "bulk bytes have had their own", func() bool { return connections() == 2 })
}
