//go:build soak

package bench

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// BenchmarkScale copies trees of 100,000 and 1,000,000 entries into a sandbox and
// out again, with default settings. "ratio" is the larger's time over the smaller's.
func BenchmarkScale(b *testing.B) {
	r := rig.Start(b, rig.Options{})
	smaller := map[string]agentCost{}
	for _, entries := range []int{100_000, 1_000_000} {
		name := strconv.Itoa(entries)
		growTree(b, r.Path(name), entries)
		for _, way := range [][3]string{{"in", name, "box:/" + name}, {"out", "box:/" + name, name + "-back"}} {
			b.Run(way[0]+"/"+name, func(b *testing.B) {
				cost, stdout := watchAgent(b, r, r.Command("cp", "--json", way[1], way[2]))
				if got := rig.Decode[copywork.Receipt](b, stdout); got.Err() != nil ||
					got.Files != int64(entries-entries/entriesPerDir) {
					b.Fatalf("the copy is not whole: %s", stdout)
				}
				if before, ok := smaller[way[0]]; ok {
					b.ReportMetric(cost.wall.Seconds()/before.wall.Seconds(), "ratio")
					b.ReportMetric(cost.cpu.Seconds()/before.cpu.Seconds(), "cpu-ratio")
				}
				smaller[way[0]] = cost
			})
		}
	}
}

// BenchmarkBombs sends archives that are small and unpack past a limit.
func BenchmarkBombs(b *testing.B) {
	r := rig.Start(b, rig.Options{AgentConfig: "[limits]\nmax_bytes = \"1GiB\"\nmax_entries = 20_000"})
	for _, bomb := range []struct {
		name, limit string
		entries     int
		entry       func(i int) tar.Header
	}{
		{"zeros", "max_bytes", 20, func(i int) tar.Header { return tar.Header{Name: strconv.Itoa(i), Size: 64 << 20} }},
		{"headers", "max_bytes", 1200, func(i int) tar.Header {
			return tar.Header{Name: strconv.Itoa(i), PAXRecords: map[string]string{"comment": strings.Repeat("x", 1e6)}}
		}},
		{"entries", "max_entries", 20_001, func(i int) tar.Header { return tar.Header{Name: strconv.Itoa(i)} }},
		{"depth", "max_depth", 1, func(int) tar.Header { return tar.Header{Name: strings.Repeat("d/", 1000) + "f"} }},
		{"path", "max_path_bytes", 1, func(int) tar.Header { return tar.Header{Name: strings.Repeat("n", 1e6)} }},
	} {
		b.Run(bomb.name, func(b *testing.B) {
			cmd := r.Command("cp", "--json", "-", "box:/bomb")
			cmd.Stdin = packBomb(b, bomb.entries, bomb.entry)
			if _, stdout := watchAgent(b, r, cmd); !strings.Contains(stdout, bomb.limit) {
				b.Fatalf("it was not refused by %s: %s", bomb.limit, stdout)
			}
		})
	}
}

// packBomb uses the largest window that the agent accepts, which costs it the most memory.
func packBomb(b *testing.B, entries int, entry func(int) tar.Header) io.Reader {
	var out bytes.Buffer
	enc, err := zstd.NewWriter(&out, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(16<<20))
	testkit.Must(b, err)
	w := tar.NewWriter(enc)
	for i := range entries {
		hdr := entry(i)
		testkit.Must(b, w.WriteHeader(&hdr))
		_, err := w.Write(make([]byte, hdr.Size))
		testkit.Must(b, err)
	}
	testkit.Must(b, w.Close())
	testkit.Must(b, enc.Close())
	return &out
}

// agentCost is a command's time, and the CPU time of it and the agent.
type agentCost struct{ wall, cpu time.Duration }

// watchAgent runs cmd against a fresh agent, and reports what the agent used.
func watchAgent(b *testing.B, r *rig.Rig, cmd *exec.Cmd) (agentCost, string) {
	var stdout strings.Builder
	cmd.Stdout = &stdout
	proc, ended, began := "/proc/"+strconv.Itoa(r.Agent.PID()), make(chan error), time.Now()
	go func() { ended <- cmd.Run() }() // rig.Run would take a long copy for a hang
	descriptors := 0
	for running := true; running; {
		open, _ := os.ReadDir(proc + "/fd")
		descriptors = max(descriptors, len(open))
		select {
		case err := <-ended:
			if cmd.ProcessState == nil { // the caller judges one that ran by its output
				b.Fatal(err)
			}
			running = false
		case <-time.After(50 * time.Millisecond):
		}
	}
	cost, status := agentCost{wall: time.Since(began)}, testkit.ReadFile(b, proc+"/status")
	field := func(name string) float64 {
		n, err := strconv.ParseFloat(regexp.MustCompile(name + `:\s*(\d+)`).FindStringSubmatch(status)[1], 64)
		testkit.Must(b, err)
		return n
	}
	agent := r.Agent.Stop().State
	r.Agent.Start()
	cost.cpu = agent.UserTime() + agent.SystemTime() + cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(cost.wall.Seconds(), "s")
	b.ReportMetric(cost.cpu.Seconds(), "cpu-s")
	b.ReportMetric(field("VmHWM")/1024, "agent-MiB")
	b.ReportMetric(float64(descriptors), "agent-fds")
	// The table of descriptors never shrinks, so it bounds any peak that the samples missed.
	b.ReportMetric(field("FDSize"), "agent-fds-at-most")
	return cost, stdout.String()
}
