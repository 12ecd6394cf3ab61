package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

const (
	statWork   = "stat"
	readWork   = "Read 4 KiB"
	searchWork = "A literal search of Go's source tree"
)

// caller is one way to make a call. It fails the benchmark if the answer is wrong.
type caller struct {
	name string
	call func()
}

// timing is the median time of a caller's calls, and the mean processor time of each.
type timing struct {
	name   string
	median time.Duration
	cpu
}

// takeTurns has each caller make perRound calls in each round, so that a change in the machine's speed meets them all.
// A further round comes first, to warm up.
func (s *fixture) takeTurns(rounds, perRound int, callers ...caller) []timing {
	timings := make([]timing, len(callers))
	times := make([][]time.Duration, len(callers))
	for round := range rounds + 1 {
		for i, c := range callers {
			var took []time.Duration
			used := s.measure(func() {
				for range perRound {
					began := time.Now()
					c.call()
					took = append(took, time.Since(began))
				}
			})
			if round > 0 {
				calls := time.Duration(rounds * perRound)
				times[i] = append(times[i], took...)
				timings[i].client += used.client / calls
				timings[i].hub += used.hub / calls
				timings[i].agent += used.agent / calls
			}
		}
	}
	for i, c := range callers {
		timings[i].name = c.name
		timings[i].median = medianOf(times[i])
	}
	return timings
}

func medianOf(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// compareCalls reports Sluice's time over that of a peer. target is 0 if there is none.
func (t *table) compareCalls(b *testing.B, work string, sluice, peer timing, target float64) {
	c := comparison{
		Work:     work,
		Sluice:   sample{Seconds: sluice.median.Seconds()},
		CPU:      sluice.seconds(),
		PeerName: peer.name,
		Peer:     sample{Seconds: peer.median.Seconds()},
		Ratio:    float64(sluice.median) / float64(peer.median),
		Target:   target,
	}
	if t == liveTable {
		compared = append(compared, c)
	}
	if target > 0 {
		b.ReportMetric(c.Ratio, fmt.Sprintf("ratio-of-%g", target))
	}
	b.ReportMetric(0, "ns/op")
	t.add(c.cells()...)
}

func statSize(ctx context.Context, c *client.Client, file client.Remote, want int64) error {
	entry, err := c.Stat(ctx, file)
	if err == nil && (entry.Size != want || entry.ETag == "") {
		return fmt.Errorf("the stat gives %+v", entry)
	}
	return err
}

func BenchmarkLiveStat(b *testing.B) {
	s := newFixture(b)
	c := s.Client(s.Config)
	session := startPeers(b, out, nil).openSFTP(relayed)
	path := s.randomFile(b, guest, smallSize)
	web := s.HTTP()
	took := s.takeTurns(10, 500,
		caller{"Go call", func() { testkit.Must(b, statSize(b.Context(), c, s.remote(path), smallSize)) }},
		caller{"SFTP's stat", func() {
			info, err := session.Lstat(path)
			testkit.Must(b, err)
			rig.Equal(b, "the size", info.Size(), smallSize)
		}},
		caller{"a request that the hub answers alone", func() {
			resp, err := web.Get(s.URL + "/absent")
			testkit.Must(b, err)
			_, err = io.Copy(io.Discard, resp.Body)
			testkit.Must(b, errors.Join(err, resp.Body.Close()))
			rig.Equal(b, "the status", resp.StatusCode, http.StatusNotFound)
		}})
	liveTable.compareCalls(b, statWork, took[0], took[1], 2)
	liveTable.compareCalls(b, "A request that the hub answers alone, with 404", took[2], took[1], 0)
}

func BenchmarkLiveRead(b *testing.B) {
	s := newFixture(b)
	c := s.Client(s.Config)
	session := startPeers(b, out, nil).openSFTP(relayed)
	small := s.randomFile(b, guest, smallSize)
	content := []byte(testkit.ReadFile(b, small))
	huge, err := os.Create(s.Box + "/huge")
	testkit.Must(b, err)
	_, err = huge.WriteAt(content, 10<<30-smallSize)
	testkit.Must(b, errors.Join(err, huge.Close()))

	check := func(got []byte, err error) {
		if err != nil || !bytes.Equal(got, content) {
			b.Fatalf("%d other bytes were read: %v", len(got), err)
		}
	}
	read := func(path string, span copywork.Span) func() {
		return func() {
			var got bytes.Buffer
			_, err := c.Read(b.Context(), s.remote(path), &got, client.ReadOptions{Span: span})
			check(got.Bytes(), err)
		}
	}
	took := s.takeTurns(10, 500,
		caller{"a file of 4 KiB", read(small, copywork.Span{})},
		caller{"the end", read(huge.Name(), copywork.Span{Unit: copywork.UnitBytes, Count: smallSize, FromEnd: true})},
		caller{"SFTP's open, read and close", func() {
			file, err := session.Open(small)
			testkit.Must(b, err)
			got := make([]byte, smallSize)
			_, err = io.ReadFull(file, got)
			check(got, errors.Join(err, file.Close()))
		}})
	liveTable.compareCalls(b, readWork, took[0], took[2], 0.7)
	liveTable.compareCalls(b, "4 KiB from the end of 10 GiB", took[1], took[0], 2)
}

// BenchmarkLiveCrowd runs for long enough that the hub is also deleting old receipts.
func BenchmarkLiveCrowd(b *testing.B) {
	const clients, stats = 64, 200_000
	s := newFixture(b)
	file := s.remote(s.randomFile(b, guest, smallSize))
	var started atomic.Int64
	took := s.measure(func() {
		var running sync.WaitGroup
		for range clients {
			c := s.Client(s.Config)
			running.Go(func() {
				for started.Add(1) <= stats && !b.Failed() {
					if err := statSize(b.Context(), c, file, smallSize); err != nil {
						b.Error(err)
					}
				}
			})
		}
		running.Wait()
	})
	figure(b, "64 clients, 200,000 stats", stats/took.wall.Seconds(), "a second", took.cpu, atLeast(3000))
}

func BenchmarkLiveSearch(b *testing.B) {
	const pattern = "ErrUnexpectedEOF"
	s := newFixture(b)
	p := startPeers(b, out, nil)
	shared := p.connect(relayed)
	tree := s.goTree(b, guest)
	want := strings.Count(rig.Run(b, rig.Command("grep", nil, "-rIF", pattern, tree)).OK().Stdout, "\n")
	counted := func(result rig.Result) { rig.Equal(b, "the matches", strings.Count(result.OK().Stdout, "\n"), want) }
	overSSH := func(program string, flags ...string) caller {
		args := slices.Concat([]string{"-F", p.config, shared, string(relayed), testkit.NeedProgram(b, program)}, flags)
		name := fmt.Sprintf("`%s %s` over ssh", program, strings.Join(flags, " "))
		return caller{name, func() { counted(rig.Run(b, rig.Command("ssh", nil, append(args, pattern, tree)...))) }}
	}
	took := s.takeTurns(11, 1,
		caller{"sluice grep", func() { counted(s.Sluice("grep", "-nF", pattern, s.remote(tree).String())) }},
		overSSH("grep", "-rnIF"),
		overSSH("rg", "-uu", "-nF"))
	liveTable.compareCalls(b, searchWork, took[0], took[1], 1)
	liveTable.compareCalls(b, searchWork, took[0], took[2], 0)
}

func BenchmarkLiveWatch(b *testing.B) {
	s := newFixture(b)
	tree := s.goTree(b, guest)
	events := make(chan copywork.Event, 16)
	go func() {
		defer close(events)
		_ = s.Client(s.Config).Watch(b.Context(), s.remote(tree), client.WatchOptions{}, func(e copywork.Event) error {
			events <- e
			return nil
		})
	}()
	await := func(path string) {
		for event := range events {
			if event.Path == path {
				return
			}
		}
		b.Fatal("the watch has ended")
	}
	await("") // the event that says ready
	written := 0
	took := s.takeTurns(1, 500, caller{"a write", func() {
		written++
		path := fmt.Sprint("net/http/written-", written)
		testkit.Must(b, os.WriteFile(tree+"/"+path, []byte("x"), 0o644))
		await(path)
	}})
	figure(b, "A guest's write until its watch event, median", milliseconds(took[0].median), "ms", cpu{}, atMost(20))
}

// BenchmarkLiveHostile sets many searches, reads and watches on a tree that is made to exhaust the agent.
func BenchmarkLiveHostile(b *testing.B) {
	const entries, agentBudget = 1_000_000, 256
	s := newFixture(b)
	sparse, err := os.Create(s.Box + "/sparse")
	testkit.Must(b, err)
	testkit.Must(b, errors.Join(sparse.Truncate(1<<40), sparse.Close()))
	testkit.WriteFile(b, s.Box+"/line", strings.Repeat("x", 512<<20))
	testkit.Must(b, errors.Join(os.Symlink("loop", s.Box+"/loop"), os.Mkdir(s.Box+"/storm", 0o755)))
	for i := range entries {
		const namesPerFile = 50_000 // A link is far quicker to make than a file.
		path := func(i int) string { return fmt.Sprintf("%s/many/entry-%07d", s.Box, i) }
		if first := i - i%namesPerFile; i == first {
			testkit.WriteFile(b, path(i), "text\n")
		} else {
			testkit.Must(b, os.Link(path(first), path(i)))
		}
	}
	// The watch's reader reads nothing at first, while the guest makes and removes names as fast as it can.
	storm := fmt.Sprintf("cd %s/storm; timeout 12 sluice watch box:/storm | (sleep 10; cat) & "+
		"timeout 10 sh -c 'while :; do seq $$000 $$999 | xargs touch; rm -f $$*; done'; wait", s.Box)
	for _, load := range []struct {
		callers int
		script  string
		// prints is the limit that ends the command, or else a part of its output.
		prints string
	}{
		{8, "sluice cat box:/sparse", "max_bytes"},
		{8, "sluice cat box:/sparse --lines 1-2", "max_scan_bytes"},
		{8, "sluice cat box:/sparse --follow", "max_bytes"},
		{8, "sluice cat -L box:/loop", "40 symlinks"},
		{8, "sluice grep y box:/sparse || echo exit $?", "exit 1"},
		{8, "sluice grep x box:/line | tail -c 1", "max_search_line_bytes"},
		{8, storm, "overflow"},
		{1, "sluice grep text box:/many | tail -n 1", "max_search_matches"},
		{1, "sluice ls box:/many | tail -n 1", "entry-0999999"},
		{8, "sluice grep text box:/many | tail -n 1", "max_search_matches"},
		{8, "sluice ls box:/many | tail -n 1", "entry-0999999"},
	} {
		took := s.measure(func() {
			var running sync.WaitGroup
			for range load.callers {
				running.Go(func() {
					output, _ := s.Script(load.script).CombinedOutput()
					if !bytes.Contains(output, []byte(load.prints)) {
						b.Errorf("%s did not print %s: %.300s", load.script, load.prints, output)
					}
				})
			}
			running.Wait()
		})
		command, _, _ := strings.Cut(load.script[strings.Index(load.script, "sluice "):], " |")
		peak := memory(s.Agent.Process, residentPeak)
		hostileTable.add("`"+command+"`", fmt.Sprint(load.callers), "`"+load.prints+"`", number(took.wall.Seconds()),
			number(peak), atMost(agentBudget).judge(peak))
	}
	b.ReportMetric(0, "ns/op")
}
