//go:build releases

package compatibility

import (
	"strings"
	"testing"

	"example.com/sluice/client"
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
	postgres := servers.StartPostgres(t).Address
	s.PlanCluster(rig.Engines{Postgres: postgres, S3: servers.StartS3(t).Address})
	s.StartCluster()
	host := s.addHost("host", today)
	checkUnchanged := s.addFiles(host)
	s.cli = first
	rotateKey := s.issueKeyToRotate(host)
	s.cli = today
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
	s.sluice("provider", "set", "host", "--pool", "ci").Fails(1, copywork.Unsupported, "too old for pools")
	s.refusesWhatAnOldReplicaWouldIgnore()
	s.anOverlookedReplicaLetsLimitedKeysReachNothing(postgres)
	checkUnchanged()
	s.Cluster.API.Prefer(2)
	s.readsAsEver()
	s.sluice("work", "ls").OK() // The old replica lists the receipts of live reads too.

	upgrade(2)
	testkit.Eventually(t, "conditions are taken", func() bool { return write().Exit == 0 })
	holds(t, inBox(host, "dir/f"), "written")
	rotateKey()
}

func (s *fixture) refusesWhatAnOldReplicaWouldIgnore() {
	for _, command := range []string{
		"key create --allow read --path /dir",
		"key create --allow read --sandbox box --sandbox other",
		"key create --allow read --rate 10",
		"key create --allow read --quota 1MiB",
		"key rotate " + s.newKey("--allow", "read", "--sandbox", "box").ID,
		"provider cordon host",
	} {
		s.sluice(strings.Fields(command)...).Fails(1, copywork.Unsupported, "a replica of the hub is too old")
	}
}

// anOverlookedReplicaLetsLimitedKeysReachNothing makes keys while the new replicas take the third for one of theirs. An old
// replica can meet such keys if it comes back after its lease has run out.
func (s *fixture) anOverlookedReplicaLetsLimitedKeysReachNothing(postgres string) {
	shiftFormats := func(by string) {
		servers.Exec(s.t, postgres, s.Cluster.Database, "UPDATE replicas SET format = format "+by)
	}
	shiftFormats("+ 100")
	keys := []client.Key{
		s.newKey("--allow", "read,write", "--path", "/dir"),
		s.newKey("--allow", "read,write", "--path", "/dir", "--sandbox", "box"),
		s.newKey("--allow", "admin", "--sandbox", "box", "--sandbox", "other"),
	}
	shiftFormats("- 100")
	// A new replica takes no work with path limits, since the old one could be the one to offer it.
	s.as(keys[0].Secret).sluice("rm", "box:/dir/f").Fails(1, copywork.Unsupported, "a replica of the hub is too old")

	s.Cluster.API.Prefer(2)
	for _, key := range keys {
		limited := s.as(key.Secret)
		for _, command := range []string{"cat box:/dir/f", "rm box@host:/dir/f", "ticket get box:/dir/f", "key create --allow read"} {
			limited.sluice(strings.Fields(command)...).Fails(1, copywork.Forbidden)
		}
		rig.Equal(s.t, "the sandboxes that it lists", limited.sluice("sandbox", "ls", "--json").OK().Line(), "[]")
	}
}
