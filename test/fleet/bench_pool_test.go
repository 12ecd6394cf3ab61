package fleet

import (
	"math/rand/v2"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/rig"
)

const (
	poolProviders = 1000
	poolSandboxes = 100 // of each provider
	poolRounds    = 2000
)

// BenchmarkFleetInAPool measures what finding a host adds to a stat.
func BenchmarkFleetInAPool(b *testing.B) {
	b.Run("SQLite", func(b *testing.B) {
		r := rig.Start(b, rig.Options{NoAgent: true})
		admin := r.Client(r.Config)
		linkPool(b, r, r.Link, admin).timeLookups(b, admin, "")
	})
	b.Run("PostgreSQL", func(b *testing.B) {
		engines := rig.Engines{Postgres: servers.StartPostgres(b).Address, S3: servers.StartS3(b).Address}
		r := rig.Start(b, rig.Options{NoAgent: true})
		r.Hub.Stop().OK()
		r.PlanCluster(engines)
		r.StartCluster()
		linked := r.Cluster.Replicas[0]
		other := clientOfReplica(r, r.Cluster.Replicas[1])
		f := linkPool(b, r, linked.Link, other)
		f.timeLookups(b, clientOfReplica(r, linked), "")
		f.timeLookups(b, other, "relayed-")
	})
}

// linkPool returns a fleet that is linked to one address, once c can find all of its sandboxes.
func linkPool(b *testing.B, r *rig.Rig, address string, c *client.Client) *fleet {
	f := enrollPool(b, r, poolProviders, poolSandboxes)
	began := time.Now()
	f.link(b, address)
	f.awaitSandboxes(b, c)
	b.ReportMetric(time.Since(began).Seconds(), "all-found-s")
	b.ReportMetric(0, "ns/op")
	return f
}

// timeLookups stats random sandboxes under each form of their names, in random order, so that a busy machine slows all
// forms alike. It reports how much longer than NAME@PROVIDER the others take in the same round.
func (f *fleet) timeLookups(b *testing.B, c *client.Client, prefix string) {
	var direct, addedByPool, addedByBare []time.Duration
	for range poolRounds {
		name, provider := f.randomSandbox()
		forms := [3]string{name + "@" + provider, name + "@" + poolName, name}
		var took [3]time.Duration
		for _, form := range rand.Perm(len(forms)) {
			began := time.Now()
			_, err := c.Stat(b.Context(), client.Remote{Sandbox: forms[form], Path: "/"})
			took[form] = time.Since(began)
			testkit.Must(b, err)
		}
		direct = append(direct, took[0])
		addedByPool = append(addedByPool, took[1]-took[0])
		addedByBare = append(addedByBare, took[2]-took[0])
	}
	b.ReportMetric(percentile(direct, 50), prefix+"stat-p50-ms")
	b.ReportMetric(percentile(addedByPool, 50), prefix+"pool-adds-p50-ms")
	b.ReportMetric(percentile(addedByBare, 50), prefix+"bare-adds-p50-ms")
}
