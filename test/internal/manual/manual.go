// Package manual gives tests the code blocks of the docs, so that they run as written.
package manual

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// Fence is a fenced block of a page.
type Fence struct{ Language, Text string }

var fenced = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")

// Fences returns the blocks of a page, such as "docs/guides/api.md", in order.
func Fences(t testing.TB, page string) (fences []Fence) {
	for _, match := range fenced.FindAllStringSubmatch(testkit.ReadFile(t, filepath.Join(rig.ModuleDir(), page)), -1) {
		fences = append(fences, Fence{match[1], match[2]})
	}
	return fences
}

// Block returns the first block of a page that has some words. Give both as literals: by
// those, test/docs knows that no block of commands is left out.
func Block(t testing.TB, page, words string) string {
	t.Helper()
	fences := Fences(t, page)
	i := slices.IndexFunc(fences, func(f Fence) bool { return strings.Contains(f.Text, words) })
	if i < 0 {
		t.Fatalf("%s has no block with %q", page, words)
	}
	return fences[i].Text
}

// Adapt replaces each old text, which the block must have, by the new one after it.
func Adapt(t testing.TB, block string, oldNew ...string) string {
	t.Helper()
	for pair := range slices.Chunk(oldNew, 2) {
		if !strings.Contains(block, pair[0]) {
			t.Fatalf("this block lacks %q:\n%s", pair[0], block)
		}
	}
	return strings.NewReplacer(oldNew...).Replace(block)
}
