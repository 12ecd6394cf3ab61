package fleet

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

var (
	providers = flag.Int("providers", 5000, "how many providers to simulate")
	idle      = flag.Duration("idle", time.Minute, "how long to watch the idle hub")
	copies    = flag.Int("copies", 1000, "how many small copies to time")
)

// BenchmarkFleet has a real hub, one real agent, and the simulated ones in this process.
func BenchmarkFleet(b *testing.B) {
	r := rig.Start(b, rig.Options{})
	admin := r.Client(r.Config)
	began := time.Now()
	fleet := enrollAll(b, r, *providers)
	b.Logf("enrolled %d providers in %s", *providers, time.Since(began).Round(time.Second))

	// A new process, so that the memory which enrolling took does not count as room.
	r.RestartHub()
	smallCopies(b, r, admin, 100)
	alone := hubProcess{b, r.Hub.PID()}.memory("VmRSS")
	fleet.link(b)
	fleet.awaitOnline(b)
	b.ReportMetric(float64(fleet.lost.Swap(0)), "links-lost-arriving")

	hub := hubProcess{b, r.Hub.PID()}
	used := hub.cpu()
	time.Sleep(*idle)
	b.ReportMetric(100*float64(hub.cpu()-used)/float64(*idle), "idle-cpu-%")
	b.ReportMetric(float64(hub.memory("VmRSS")-alone)/float64(*providers), "idle-KiB/provider")

	took := smallCopies(b, r, admin, *copies)
	b.ReportMetric(milliseconds(took[len(took)/2]), "copy-p50-ms")
	b.ReportMetric(milliseconds(took[len(took)*99/100]), "copy-p99-ms")
	b.ReportMetric(float64(hub.memory("VmHWM")-alone)/float64(*providers), "peak-KiB/provider")
	b.ReportMetric(float64(fleet.lost.Load()), "links-lost")

	began = time.Now()
	r.Hub.Stop().OK()
	b.ReportMetric(time.Since(began).Seconds(), "stop-s")
	testkit.Eventually(b, "all know that the hub is gone", func() bool { return fleet.online.Load() == 0 })
	r.StartHub()
	fleet.awaitOnline(b)
	b.ReportMetric(time.Since(began).Seconds(), "all-back-s")
	b.ReportMetric(hubProcess{b, r.Hub.PID()}.cpu().Seconds(), "all-back-cpu-s")
	b.ReportMetric(0, "ns/op")
	testkit.Eventually(b, "the hub agrees", func() bool { return online(b, admin) == *providers+1 })
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// smallCopies copies 4 KiB to the real agent n times, and returns the times in order.
func smallCopies(b *testing.B, r *rig.Rig, c *client.Client, n int) (took []time.Duration) {
	testkit.WriteFile(b, r.Path("small"), testkit.NoiseString(1, 4<<10))
	for range n {
		began := time.Now()
		_, err := c.CopyIn(
			b.Context(),
			[]string{r.Path("small")},
			client.Remote{Sandbox: "box@host", Path: "/small"},
			client.Options{},
		)
		testkit.Must(b, err)
		took = append(took, time.Since(began))
		time.Sleep(10 * time.Millisecond) // so that they span a round of the fleet's pings
	}
	slices.Sort(took)
	return took
}

func online(b *testing.B, c *client.Client) (n int) {
	for p, err := range c.Providers(context.Background()) {
		if testkit.Must(b, err); p.Online {
			n++
		}
	}
	return n
}

type hubProcess struct {
	b   *testing.B
	pid int
}

func (h hubProcess) read(name string) string {
	data, err := os.ReadFile(filepath.Join("/proc", strconv.Itoa(h.pid), name))
	testkit.Must(h.b, err)
	return string(data)
}

// memory returns a line of the process's status, in KiB.
func (h hubProcess) memory(name string) (kib int) {
	_, line, _ := strings.Cut(h.read("status"), name+":")
	_, err := fmt.Sscan(line, &kib)
	testkit.Must(h.b, err)
	return kib
}

// cpu returns the time that it has used, in the kernel too.
func (h hubProcess) cpu() time.Duration {
	const tick, userField = 10 * time.Millisecond, 13
	var user, system time.Duration
	_, err := fmt.Sscan(strings.Join(strings.Fields(h.read("stat"))[userField:], " "), &user, &system)
	testkit.Must(h.b, err)
	return (user + system) * tick
}
