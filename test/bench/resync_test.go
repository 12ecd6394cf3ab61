package bench

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

const (
	deltaSize = 256 << 20
	deltaWork = "4 KiB changed in 256 MiB, `sync`"
)

// overwrite changes 4 KiB of a file, at another unaligned place in each round.
func overwrite(b *testing.B, path string, round int) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	testkit.Must(b, err)
	_, err = io.CopyN(io.NewOffsetWriter(f, int64(round+1)*31_000_001), testkit.Noise(byte(100+round)), smallSize)
	testkit.Must(b, err)
	// rsync compares whole seconds, and would miss an edit in the same second as the one before.
	rig.SetTime(b, path, time.Unix(1e9+int64(round), 0))
	testkit.Must(b, f.Close())
}

// BenchmarkDelta overwrites 4 KiB of a large file before each round. The warm-up makes the first, whole copy.
func BenchmarkDelta(b *testing.B) {
	bothWays(b, func(b *testing.B, w way) {
		s, p := newFixture(b), startPeers(b, w, nil)
		file := s.randomFile(b, w.from(), deltaSize)
		edit := func(round int) { overwrite(b, file, round) }
		race := course{fixture: s, way: w, source: filepath.Dir(file), runs: 5, before: edit}
		rivals := []rival{{p.rsync(relayed, "--fsync"), 1}, {p.rsync(direct, "--fsync"), 0}}
		race.against(b, deltaWork, s.sluice("sync", w), rivals...)
	})
}

// BenchmarkDeltaBytes counts all that crosses each hop in both directions, TLS included, for the same edit.
func BenchmarkDeltaBytes(b *testing.B) {
	bothWays(b, func(b *testing.B, w way) {
		r := rig.Start(b, rig.Options{NoAgent: true})
		toAgent, toClient := proxy.Start(b, r.Link), proxy.Start(b, r.APIAddress())
		r.SetUpAgent(testkit.TempDir(b), testkit.TempDir(b))
		r.Agent.Configure(fmt.Sprintf("hub = %q", toAgent.Addr))
		r.Agent.Start()
		r.Config.URL = "https://" + toClient.Addr
		s := &fixture{r}
		file := s.randomFile(b, w.from(), deltaSize)
		src, dst, sync := filepath.Dir(file), s.scratch(b, w.to()), s.sluice("sync", w)
		sync.copy(src, dst)
		var most int64
		for round := range 3 {
			overwrite(b, file, round)
			agent, client := toAgent.Bytes(), toClient.Bytes()
			sync.copy(src, dst)
			most = max(most, toAgent.Bytes()-agent, toClient.Bytes()-client)
			verify(b, sync, testkit.Snap(b, dst), testkit.Snap(b, src))
		}
		figure(b, fmt.Sprintf("%s %s: bytes on the busier hop", deltaWork, w), float64(most)/(1<<20), "MiB", cpu{}, atMost(1))
	})
}

// BenchmarkWatchedSync saves one file of Go's source tree after another, and measures each until the destination has it.
func BenchmarkWatchedSync(b *testing.B) {
	const edits = 41
	bothWays(b, func(b *testing.B, w way) {
		s := newFixture(b)
		src, dst := s.goTree(b, w.from()), s.scratch(b, w.to())
		files, err := filepath.Glob(src + "/*/*/*.go")
		testkit.Must(b, err)
		cmd := s.command("sync", w, src, dst)
		cmd.Args = append(cmd.Args, "--watch", "--delete")
		watch := rig.Launch(b, cmd)
		watch.AwaitLog("Watching")
		var times []time.Duration
		for i := range edits {
			file := files[i*len(files)/edits]
			text := testkit.ReadFile(b, file) + "// edited\n"
			rounds := strings.Count(watch.Log(), "Copied")
			began := time.Now()
			testkit.Must(b, os.Chmod(file, 0o644)) // A toolchain in the module cache is read-only.
			testkit.WriteFile(b, file, text)
			for testkit.ReadFile(b, dst+strings.TrimPrefix(file, src)) != text {
				if time.Since(began) > testkit.Patience {
					b.Fatalf("the edit of %s did not arrive:\n%s", file, watch.Log())
				}
				time.Sleep(time.Millisecond)
			}
			times = append(times, time.Since(began))
			testkit.Eventually(b, "the round ends", func() bool { return strings.Count(watch.Log(), "Copied") > rounds })
		}
		watch.Stop().OK()
		verify(b, s.sluice("sync", w), testkit.Snap(b, dst), testkit.Snap(b, src))
		slices.Sort(times)
		measure := fmt.Sprintf("A saved edit arrives under `sync --watch` %s, in Go's source tree: median", w)
		figure(b, measure, times[edits/2].Seconds()*1000, "ms", cpu{}, atMost(100))
	})
}
