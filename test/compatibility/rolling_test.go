//go:build releases

package compatibility

import (
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/rig"
)

// TestReplicasOfTheFirstReleaseAreUpgradedOneByOne has an agent of today's, which would take every option.
func TestReplicasOfTheFirstReleaseAreUpgradedOneByOne(t *testing.T) {
	first, today := firstAndToday(t)
	s := newFixture(t, first, today)
	s.Hub.Stop().OK()
	s.PlanCluster(rig.Engines{Postgres: servers.StartPostgres(t).Address, S3: servers.StartS3(t).Address})
	s.StartCluster()
	host := s.addHost("host", today)
	checkUnchanged := s.addFiles(host)
	upgrade := func(replica int) {
		s.Cluster.Replicas[replica].Stop().OK()
		s.Cluster.Replicas[replica].Start()
	}
	write := func() rig.Result {
		cmd := s.command("write", "--if-match", digestOfThreeLines, "box:/dir/f")
		cmd.Stdin = strings.NewReader("written")
		return rig.Run(t, cmd)
	}

	// The caller's replica is new, and the agent's is old.
	upgrade(1)
	s.Cluster.API.Prefer(1)
	s.readsAsEver()
	s.sluice("cat", "--tail", "1", "box:/dir/f").Fails(1, copywork.Unsupported, "too old")

	// Both are new. The third replica could still get the agent's link, or rewrite a work's record.
	s.Cluster.Link.Prefer(1)
	upgrade(0)
	s.Cluster.API.Prefer(0)
	testkit.Eventually(t, "a live read is relayed", func() bool {
		return s.sluice("cat", "--tail", "1", "box:/dir/f").Stdout == "three\n"
	})
	write().Fails(1, copywork.Unsupported, "a replica of the hub is too old")
	checkUnchanged()
	s.sluice("provider", "set", "host", "--pool", "ci").Fails(1, copywork.Unsupported, "too old for pools")
	s.Cluster.API.Prefer(2)
	s.readsAsEver()
	s.sluice("work", "ls").OK() // The old replica lists the receipts of live reads too.

	upgrade(2)
	testkit.Eventually(t, "conditions are taken", func() bool { return write().Exit == 0 })
	holds(t, inBox(host, "dir/f"), "written")
}
