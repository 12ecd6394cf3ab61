package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// memoryBudget is what each daemon must stay under, in MiB.
const memoryBudget = 512

// reportPeaks reports the daemons' peak resident sizes under a load, and fails if one is over the budget.
func (s *fixture) reportPeaks(b *testing.B, load string, took cost) {
	for _, daemon := range []struct {
		name    string
		process *rig.Process
	}{{"hub", s.Hub}, {"agent", s.Agent.Process}} {
		peak := memory(daemon.process, residentPeak)
		figure(
			b,
			fmt.Sprintf("%s: the %s's peak", load, daemon.name),
			peak,
			"MiB "+daemon.name,
			took.cpu,
			atMost(memoryBudget),
		)
		if peak == 0 || peak > memoryBudget {
			b.Errorf("the %s took %.0f MiB", daemon.name, peak)
		}
	}
}

// BenchmarkTreeCrowd copies a part of Go's source tree 32 times in and 32 times out, all at once, among eight
// sandboxes. Hub and agent may each have 1,024 files open.
func BenchmarkTreeCrowd(b *testing.B) {
	const copies, sandboxes = 32, 8
	s := &fixture{rig.Start(b, rig.Options{Descriptors: 1024})}
	source := s.Path("source")
	testkit.Must(b, os.Rename(filepath.Join(s.goTree(b, local), "cmd", "compile"), source))
	for i := range sandboxes {
		rig.Run(b, rig.Command("cp", nil, "-al", source, s.Agent.Sandbox(fmt.Sprint("box", i)))).OK()
	}
	var commands []*exec.Cmd
	for i := range copies {
		box, name := fmt.Sprint("box", i%sandboxes), fmt.Sprint("copy", i)
		commands = append(commands, s.Command("cp", source, box+":/"+name), s.Command("cp", box+":/source", name))
	}
	b.ResetTimer()
	s.reportPeaks(b, "32 tree copies each way", s.measure(func() { runAll(b, commands) }))
}

// runAll runs the commands at once. rig.Run would take so long a wait for a hang.
func runAll(b *testing.B, commands []*exec.Cmd) {
	var running sync.WaitGroup
	for _, cmd := range commands {
		running.Go(func() {
			if output, err := cmd.CombinedOutput(); err != nil {
				b.Errorf("%q: %v: %s", cmd.Args, err, output)
			}
		})
	}
	running.Wait()
}

// BenchmarkListingCrowd asks 24 times at once for the first page of a folder that has 280,000 names of 250 bytes.
func BenchmarkListingCrowd(b *testing.B) {
	const listings, names, namesPerFile = 24, 280_000, 50_000
	s := newFixture(b)
	path := func(i int) string { return filepath.Join(s.Box, fmt.Sprintf("%0250d", i)) }
	for i := range names {
		if first := i - i%namesPerFile; i == first {
			testkit.WriteFile(b, path(i), "")
		} else {
			testkit.Must(b, os.Link(path(first), path(i))) // a link is far quicker to make than a file
		}
	}
	b.ResetTimer()
	took := s.measure(func() {
		var running sync.WaitGroup
		for range listings {
			running.Go(func() {
				page, err := s.firstPage(b.Context())
				if err != nil || len(page) != 10 || page[9].Path != filepath.Base(path(9)) {
					b.Errorf("the page has %d entries: %v", len(page), err)
				}
			})
		}
		running.Wait()
	})
	s.reportPeaks(b, "24 listings of 280,000 long names", took)
}

func (s *fixture) firstPage(ctx context.Context) ([]copywork.Entry, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL+"/v1/sandboxes/box/list?path=/&limit=10", nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+s.Config.Key)
	resp, err := s.HTTP().Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var page struct {
		Items  []copywork.Entry
		Detail string
	}
	if err := json.NewDecoder(resp.Body).Decode(&page); err != nil || resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s %s: %w", resp.Status, page.Detail, err)
	}
	return page.Items, nil
}
