//go:build cluster

package replicas

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/rig"
)

// BenchmarkEngines makes the same stats and copies through a single hub and, once that has migrated, through one replica
// to an agent on another. It also makes the stats through the agent's own replica.
func BenchmarkEngines(b *testing.B) {
	r := rig.Start(b, rig.Options{})
	b.Run("single", func(b *testing.B) {
		stats(b, r.Client(r.Config))
		copies(b, r.Client(r.Config))
	})
	r.Hub.Stop().OK()
	r.PlanCluster(backends{servers.StartPostgres(b), servers.StartS3(b)}.engines())
	r.StartCluster()
	r.Config.URL = r.Cluster.Replicas[0].URL
	b.Run("agents-replica", func(b *testing.B) { stats(b, r.Client(r.Config)) })
	r.Config.URL = r.Cluster.Replicas[1].URL
	b.Run("replicas", func(b *testing.B) {
		stats(b, r.Client(r.Config))
		copies(b, r.Client(r.Config))
	})
}

func stats(b *testing.B, c *client.Client) {
	stat := func(b *testing.B) {
		if _, err := c.Stat(b.Context(), client.Remote{Sandbox: "box@host", Path: "/"}); err != nil {
			b.Error(err)
		}
	}
	stat(b) // to warm up
	b.Run("stat", func(b *testing.B) {
		var times []time.Duration
		for b.Loop() {
			began := time.Now()
			stat(b)
			times = append(times, time.Since(began))
		}
		slices.Sort(times)
		b.ReportMetric(float64(times[len(times)/2].Microseconds()), "median-µs")
	})
	b.Run("stat-at-once", func(b *testing.B) {
		b.SetParallelism(32)
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				stat(b)
			}
		})
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "stats/s")
	})
}

func copies(b *testing.B, c *client.Client) {
	const large = 256 * mib
	small := testkit.NoiseString(1, 4<<10)
	write := func(b *testing.B, name string, content io.Reader) {
		_, err := c.WriteFile(b.Context(), inBox(name), content, client.Options{Compress: copywork.CompressNever})
		if err != nil {
			b.Error(err)
		}
	}
	write(b, "large", io.LimitReader(testkit.Noise(2), large)) // to warm up
	b.Run("4KiB", func(b *testing.B) {
		for b.Loop() {
			write(b, "small", strings.NewReader(small))
		}
	})
	b.Run("4KiB-at-once", func(b *testing.B) {
		var workers atomic.Int64
		b.SetParallelism(8)
		b.RunParallel(func(pb *testing.PB) {
			for name := fmt.Sprint(workers.Add(1)); pb.Next(); {
				write(b, name, strings.NewReader(small))
			}
		})
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "copies/s")
	})
	b.Run("256MiB", func(b *testing.B) {
		b.SetBytes(large)
		for b.Loop() {
			write(b, "large", io.LimitReader(testkit.Noise(2), large))
		}
	})
}
