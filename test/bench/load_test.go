package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// smallWork repeats a small call in dir until ctx ends. It returns how long each took, and a check of them all.
type smallWork func(
	s *fixture, ctx context.Context, b *testing.B, c *client.Client, dir string,
) (times []time.Duration, check func())

// smallReads is a smallWork that reads a file of 4 KiB. It begins a read every 10 ms at most. Otherwise the quick
// reads would be so many that the percentile hid the slow ones.
func (s *fixture) smallReads(
	ctx context.Context,
	b *testing.B,
	c *client.Client,
	dir string,
) (times []time.Duration, check func()) {
	path, content := filepath.Join(dir, "small"), testkit.NoiseString(1, smallSize)
	err := os.WriteFile(path, []byte(content), 0o644)
	for ticks := time.Tick(10 * time.Millisecond); err == nil && ctx.Err() == nil; <-ticks {
		var got strings.Builder
		began := time.Now()
		_, err = c.Read(b.Context(), s.remote(path), &got, client.ReadOptions{})
		times = append(times, time.Since(began))
		if err == nil && got.String() != content {
			err = fmt.Errorf("read %d of %s is wrong", len(times), path)
		}
	}
	return times, func() { testkit.Must(b, err) }
}

// smallCopies is a smallWork that writes 4 KiB files of its own.
func (s *fixture) smallCopies(
	ctx context.Context,
	b *testing.B,
	c *client.Client,
	dir string,
) (times []time.Duration, check func()) {
	noise := testkit.NoiseString(1, smallSize)
	file := func(i int) (path, content string) {
		path = filepath.Join(dir, fmt.Sprint(i))
		return path, path + noise[len(path):]
	}
	for ctx.Err() == nil {
		path, content := file(len(times))
		began := time.Now()
		if _, err := c.WriteFile(b.Context(), s.remote(path), strings.NewReader(content), client.Options{}); err != nil {
			b.Error(err)
			break
		}
		times = append(times, time.Since(began))
	}
	return times, func() {
		for i := range times {
			if path, content := file(i); testkit.ReadFile(b, path) != content {
				b.Fatalf("%s is wrong", path)
			}
		}
	}
}

func BenchmarkManyClients(b *testing.B) {
	const clients = 64
	s := newFixture(b)
	connected := make([]*client.Client, clients)
	for i := range connected {
		connected[i] = s.Client(s.Config)
	}
	run := func(period time.Duration) (copies int, took cost) {
		var all sync.WaitGroup
		times, checks := make([][]time.Duration, clients), make([]func(), clients)
		ctx, cancel := context.WithTimeout(b.Context(), period)
		defer cancel()
		took = s.measure(func() {
			for i, c := range connected {
				dir := s.scratch(b, guest)
				all.Go(func() { times[i], checks[i] = s.smallCopies(ctx, b, c, dir) })
			}
			all.Wait()
		})
		for _, check := range checks {
			check()
		}
		return len(slices.Concat(times...)), took
	}
	// ext4 without a journal searches past each inode that was freed in the last minute,
	// and the benchmarks before this one have just removed their trees.
	syscall.Sync()
	time.Sleep(time.Minute)
	run(time.Second)
	copies, took := run(10 * time.Second)
	figure(
		b,
		"64 clients, durable 4 KiB copies in, for 10 s",
		float64(copies)/took.wall.Seconds(),
		"a second",
		took.cpu,
		atLeast(1000),
	)
}

// besideBulk runs small for as long as a copy of 1 GiB lasts, and reports the times that small returns. small gets a
// directory in another sandbox.
func besideBulk(b *testing.B, what string, target bound, small smallWork) {
	bothWays(b, func(b *testing.B, w way) {
		s := newFixture(b)
		source, dst := s.randomFile(b, w.from(), 1<<30), filepath.Join(s.scratch(b, w.to()), "bulk")
		c, dir := s.Client(s.Config), s.Agent.Sandbox("other")
		ctx, stop := context.WithCancel(b.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		var times []time.Duration
		var check func()
		syscall.Sync()
		running.Go(func() { times, check = small(s, ctx, b, c, dir) })
		bulk := s.sluice("cp", w)
		took := s.measure(func() { bulk.copy(source, dst) })
		stop()
		running.Wait()
		check()
		verify(b, bulk, testkit.Snap(b, dst), testkit.Snap(b, source))
		measure := fmt.Sprintf("p99 of %d %s beside 1 GiB going %s", len(times), what, w)
		figure(b, measure, percentile(times, 99), "ms", took.cpu, target)
		others := number(percentile(times, 50)) + " and " + number(percentile(times, 100)) + " ms"
		figureTable.add("Their median and their slowest", others, "", "")
	})
}

func BenchmarkBesideBulk(b *testing.B) {
	besideBulk(b, "small copies", atMost(100), (*fixture).smallCopies)
}

func BenchmarkReadBesideBulk(b *testing.B) {
	besideBulk(b, "small reads", atMost(50), (*fixture).smallReads)
}

// percentile is in milliseconds.
func percentile(times []time.Duration, p int) float64 {
	slices.Sort(times)
	return times[min(len(times)*p/100, len(times)-1)].Seconds() * 1000
}

// BenchmarkDiskBesideBulk is the disk's own share of that, with no Sluice: as many syncs as a
// small copy makes, beside 1 GiB that is written as a receiver would, and at its pace.
func BenchmarkDiskBesideBulk(b *testing.B) {
	const syncs, mib = 8, 1 << 20
	create := func() *os.File {
		f, err := os.Create(filepath.Join(testkit.TempDir(b), "file"))
		testkit.Must(b, err)
		b.Cleanup(func() { _ = f.Close() })
		return f
	}
	small, bulk, noise := create(), create(), []byte(testkit.NoiseString(1, mib))
	syscall.Sync()
	written := make(chan error, 1)
	go func() {
		var err error
		for i, tick := 1, time.Tick(4*time.Millisecond); i <= 1024 && err == nil; i++ {
			<-tick
			if _, err = bulk.Write(noise); err == nil && i%8 == 0 {
				err = bulk.Sync()
			}
		}
		written <- errors.Join(err, bulk.Sync())
	}()
	var times []time.Duration
	for len(written) == 0 {
		began := time.Now()
		for range syncs {
			_, err := small.WriteAt(noise[:smallSize], 0)
			testkit.Must(b, errors.Join(err, small.Sync()))
		}
		times = append(times, time.Since(began))
	}
	testkit.Must(b, <-written)
	b.ReportMetric(0, "ns/op")
	figureTable.add(
		fmt.Sprintf("The disk alone, for %d syncs beside 1 GiB: the median and the slowest", syncs),
		number(percentile(times, 50))+" and "+number(percentile(times, 100))+" ms",
		"",
		"",
	)
}

func BenchmarkManyLarge(b *testing.B) {
	bothWays(b, func(b *testing.B, w way) {
		s := newFixture(b)
		source, home := s.randomFile(b, w.from(), 96<<20), s.scratch(b, w.to())
		copies := map[string]*rig.Process{}
		took := s.measure(func() {
			for i := range 32 {
				dst := filepath.Join(home, fmt.Sprint(i))
				copies[dst] = rig.Launch(b, s.command("cp", w, source, dst))
			}
			for _, p := range copies {
				p.Wait().OK()
			}
		})
		want := testkit.Snap(b, source)
		for dst := range copies {
			testkit.Same(b, testkit.Snap(b, dst), want)
		}
		work := fmt.Sprintf("32 copies of 96 MiB %s at once: the ", w)
		figure(b, work+"hub's peak", memory(s.Hub, residentPeak), "MiB", took.cpu, atMost(512))
		figure(b, work+"agent's peak", memory(s.Agent.Process, residentPeak), "MiB", cpu{}, atMost(512))
	})
}

func BenchmarkIdleAgent(b *testing.B) {
	s := newFixture(b)
	course{fixture: s, way: in, source: s.randomFile(b, local, smallSize), runs: 3}.race(b, s.sluice("cp", in))
	time.Sleep(2 * time.Second)
	figure(b, "An idle agent, after a few small copies", memory(s.Agent.Process, residentNow), "MiB", cpu{}, atMost(30))
}

func BenchmarkTenfold(b *testing.B) {
	for _, c := range []struct {
		name, work string
		source     func(b *testing.B, s *fixture, at side, times int) string
	}{
		{"bytes", "640 MiB over 64 MiB", func(b *testing.B, s *fixture, at side, times int) string {
			return s.randomFile(b, at, int64(times)*64<<20)
		}},
		{"files", "20,000 files over 2,000", func(b *testing.B, s *fixture, at side, times int) string {
			root := s.scratch(b, at)
			growTree(b, root, times*2000)
			return root
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			bothWays(b, func(b *testing.B, w way) {
				s := newFixture(b)
				sized := func(times int) result {
					return course{fixture: s, way: w, source: c.source(b, s, w.from(), times), runs: 3}.race(b, s.sluice("cp", w))[0]
				}
				small, large := sized(1), sized(10)
				figure(b, fmt.Sprintf("%s, %s", c.work, w), large.median()/small.median(), "times as long", large.cpu(), atMost(12))
			})
		})
	}
}

// BenchmarkMemory gives each process's peak resident memory over one large copy.
func BenchmarkMemory(b *testing.B) {
	bothWays(b, func(b *testing.B, w way) {
		s := newFixture(b)
		source, dst := s.randomFile(b, w.from(), 1<<30), filepath.Join(s.scratch(b, w.to()), "copy")
		// A child's rusage starts from its parent's peak, so the client is watched instead.
		p, peak := rig.Launch(b, s.command("cp", w, source, dst)), 0.0
		for ticks := time.Tick(10 * time.Millisecond); !p.Exited(); <-ticks {
			peak = max(peak, memory(p, residentPeak))
		}
		p.Wait().OK()
		testkit.Same(b, testkit.Snap(b, dst), testkit.Snap(b, source))
		testkit.Must(b, os.Remove(dst))
		b.ReportMetric(0, "ns/op")
		peaks := fmt.Sprintf("%.0f, %.0f, %.0f MiB", peak, memory(s.Hub, residentPeak), memory(s.Agent.Process, residentPeak))
		figureTable.add(fmt.Sprintf("1 GiB %s: the peaks of client, hub and agent", w), peaks, "", "")
	})
}
