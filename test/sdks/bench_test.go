//go:build sdks

package sdks

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

const (
	fileSize    = 512 << 20
	rounds      = 5
	targetRatio = 1.5
	targetMiB   = 150
)

// copier is a program that takes a method, a source and a destination as its last arguments.
type copier struct {
	name string
	argv []string
}

// BenchmarkLargeFile copies a file of random bytes with each SDK and with the sluice command, in turns. Each time is that
// of a whole process, and each copy is verified. It prints a table of docs/internals/benchmarks.md.
func BenchmarkLargeFile(b *testing.B) {
	r := rig.Start(b, rig.Options{})
	python := []string{installPython(b), filepath.Join(rig.ModuleDir(), "test/sdks/testdata/copy_file.py")}
	script := filepath.Join(installTypeScript(b), "copy.mjs")
	testkit.WriteFile(b, script, `import { Client } from "sluice";
		const [method, source, destination] = process.argv.slice(2);
		await new Client().sandbox("box")[method](source, destination);`)
	const viaCommand = `if [ $1 = upload ]; then exec "$0" cp -q $2 box:$3; else exec "$0" cp -q box:$2 $3; fi`
	copiers := []copier{
		{"`sluice cp`", []string{"sh", "-c", viaCommand, filepath.Join(rig.Bin(b), "sluice")}},
		{"Python, `Client`", slices.Concat(python, []string{"blocking"})},
		{"Python, `AsyncClient`", slices.Concat(python, []string{"asyncio"})},
		{"TypeScript", []string{"node", script}},
	}
	writeRandomFile(b, r.Path("source"))
	writeRandomFile(b, r.Box+"/source")

	fmt.Printf("\n| Client | Way | Seconds | Ratio | Peak, MiB | At most %g and %d MiB |\n", targetRatio, targetMiB)
	fmt.Println("|---|---|---|---|---|---|")
	for _, method := range []string{"upload", "download"} {
		seconds := make([][]float64, len(copiers))
		peaks := make([]int, len(copiers))
		for range rounds + 1 {
			for i, c := range copiers {
				took, peak := c.copy(r, method)
				seconds[i] = append(seconds[i], took.Seconds())
				peaks[i] = max(peaks[i], peak)
			}
		}
		for i, c := range copiers {
			ratio := medianAfterWarmUp(seconds[i]) / medianAfterWarmUp(seconds[0])
			verdict := "met"
			if i == 0 {
				verdict = ""
			} else if ratio > targetRatio || peaks[i] >= targetMiB {
				verdict = "**missed**"
			}
			const row = "| %s | %s | %.2f | %.2f | %d | %s |\n"
			fmt.Printf(row, c.name, method, medianAfterWarmUp(seconds[i]), ratio, peaks[i], verdict)
		}
	}
}

// copy returns how long the program took, and its peak resident size in MiB.
func (c copier) copy(r *rig.Rig, method string) (took time.Duration, peak int) {
	paths, landed := []string{r.Path("source"), "/copy"}, r.Box+"/copy"
	if method == "download" {
		paths, landed = []string{"/source", r.Path("copy")}, r.Path("copy")
	}
	// A child of this process would inherit its peak. One of GNU time starts afresh.
	args := slices.Concat([]string{"--format", "%M"}, c.argv, []string{method}, paths)
	cmd := rig.Command(testkit.NeedProgram(r.T, "time"), []string{"SLUICE_CONFIG=" + r.ClientConfigFile()}, args...)
	began := time.Now()
	result := rig.Run(r.T, cmd).OK()
	took = time.Since(began)
	kibibytes, err := strconv.Atoi(strings.TrimSpace(result.Stderr))
	testkit.Must(r.T, err)
	rig.Run(r.T, exec.Command("cmp", r.Path("source"), landed)).OK()
	testkit.Must(r.T, os.Remove(landed))
	return took, kibibytes >> 10
}

func writeRandomFile(b *testing.B, path string) {
	file, err := os.Create(path)
	testkit.Must(b, err)
	defer file.Close()
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), fileSize)
	testkit.Must(b, err)
	testkit.Must(b, file.Sync())
}

func medianAfterWarmUp(runs []float64) float64 {
	sorted := slices.Sorted(slices.Values(runs[1:]))
	return sorted[len(sorted)/2]
}
