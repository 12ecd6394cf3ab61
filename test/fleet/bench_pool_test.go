package fleet

import (
	"math/rand/v2"
	"slices"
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
		linkPool(b, r, admin).timeLookups(b, admin, "")
	})
	b.Run("PostgreSQL", func(b *testing.B) {
		engines := rig.Engines{Postgres: servers.StartPostgres(b).Address, S3: servers.StartS3(b).Address}
		r := rig.Start(b, rig.Options{NoAgent: true})
		r.Hub.Stop().OK()
		r.PlanCluster(engines)
		r.StartCluster()
		clientOf := func(replica int) *client.Client {
			config := r.Config
			config.URL = r.Cluster.Replicas[replica].URL
			return r.Client(config)
		}
		// All providers are linked to the first replica.
		f := linkPool(b, r, clientOf(1))
		f.timeLookups(b, clientOf(0), "")
		f.timeLookups(b, clientOf(1), "relayed-")
	})
}

// linkPool returns a fleet in the pool "all", once the last sandbox of each provider can be found.
func linkPool(b *testing.B, r *rig.Rig, c *client.Client) *fleet {
	f := enrollAll(b, r, poolProviders, "--pool", "all")
	f.sandboxes = poolSandboxes
	began := time.Now()
	f.link(b)
	f.awaitOnline(b)
	for _, id := range f.identities {
		root := client.Remote{Sandbox: sandboxName(id.Provider, poolSandboxes-1), Path: "/"}
		testkit.Eventually(b, root.Sandbox+" is found", func() bool {
			_, err := c.Stat(b.Context(), root)
			return err == nil
		})
	}
	b.ReportMetric(time.Since(began).Seconds(), "all-found-s")
	b.ReportMetric(0, "ns/op")
	return f
}

// timeLookups stats random sandboxes under each form of their names, in random order, so that a busy machine slows all
// forms alike. It reports how much longer than NAME@PROVIDER the others take in the same round.
func (f *fleet) timeLookups(b *testing.B, c *client.Client, prefix string) {
	var direct, addedByPool, addedByBare []time.Duration
	for range poolRounds {
		provider := f.identities[rand.N(len(f.identities))].Provider
		name := sandboxName(provider, rand.N(poolSandboxes))
		forms := [3]string{name + "@" + provider, name + "@all", name}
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
	median := func(times []time.Duration) float64 {
		slices.Sort(times)
		return milliseconds(times[len(times)/2])
	}
	b.ReportMetric(median(direct), prefix+"stat-p50-ms")
	b.ReportMetric(median(addedByPool), prefix+"pool-adds-p50-ms")
	b.ReportMetric(median(addedByBare), prefix+"bare-adds-p50-ms")
}
