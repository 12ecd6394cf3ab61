//go:build kubernetes

package kubernetes

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// BenchmarkBesideKubectlCp copies to and from one pod's emptyDir with both tools, in turns. Each time is that of a whole
// process, and each copy is verified. It prints a table of docs/internals/benchmarks.md.
func BenchmarkBesideKubectlCp(b *testing.B) {
	f := serve(b, "/inputs")
	p := f.createPod(podSpec{spec: `containers: [{name: main, image: IMAGE, ` + jobMounts + `}], ` + jobVolumes}).
		awaitReady()
	volume := p.emptyDir("inputs")
	goSource := filepath.Join(rig.Run(b, exec.Command("go", "env", "GOROOT")).OK().Line(), "src")
	fmt.Println("\n| Work | Way | Sluice, s | `kubectl cp`, s | Ratio | Target |\n|---|---|---|---|---|---|")
	for _, work := range []struct {
		name, source string
		rounds       int
		target       float64
	}{
		{"4 KiB", randomFile(b, f.Path("small"), 4<<10), 21, 0.25},
		{"512 MiB", randomFile(b, f.Path("large"), 512<<20), 3, 1},
		{"Go's source tree", goSource, 3, 1},
	} {
		rig.Run(b, exec.Command("cp", "-a", work.source, volume+"/source")).OK()
		tools := []struct {
			command func(args ...string) *exec.Cmd
			prefix  string
		}{
			{f.Command, p.sandbox() + ":/inputs/"},
			{func(args ...string) *exec.Cmd { return rig.Command("kubectl", nil, args...) }, p.name + ":/inputs/"},
		}
		for _, way := range []string{"in", "out"} {
			var seconds [2][]float64
			// Round 0 warms up. Each copy has a new name, because ext4 is slow to reuse inodes that were just freed.
			for round := range work.rounds + 1 {
				for i, tool := range tools {
					name := fmt.Sprintf("copy-%d-%d", i, round)
					from, to, landed := work.source, tool.prefix+name, filepath.Join(volume, name)
					if way == "out" {
						from, to, landed = tool.prefix+"source", f.Path(name), f.Path(name)
					}
					// kubectl does not flush what it writes, and the next copy would pay for that.
					rig.Run(b, exec.Command("sync", "--file-system", volume)).OK()
					began := time.Now()
					rig.Run(b, tool.command("cp", from, to)).OK()
					seconds[i] = append(seconds[i], time.Since(began).Seconds())
					rig.Run(b, exec.Command("diff", "--recursive", "--brief", work.source, landed)).OK()
				}
			}
			sluice, peer := median(seconds[0][1:]), median(seconds[1][1:])
			verdict := "met"
			if sluice/peer > work.target {
				verdict = "**missed**"
			}
			const row = "| %s | %s | %.3f | %.3f | %.2f | ≤ %g, %s |\n"
			fmt.Printf(row, work.name, way, sluice, peer, sluice/peer, work.target, verdict)
			rig.Run(b, rig.Command("sh", nil, "-c", `rm -r "$0"/copy-* "$1"/copy-* 2>/dev/null; true`, volume, f.Dir)).OK()
		}
		testkit.Must(b, os.RemoveAll(volume+"/source"))
	}
}

func randomFile(b *testing.B, path string, size int64) string {
	file, err := os.Create(path)
	testkit.Must(b, err)
	defer file.Close()
	_, err = io.CopyN(file, testkit.Noise(1), size)
	testkit.Must(b, err)
	return path
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
