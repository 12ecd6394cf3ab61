package lifecycle

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// This test is not parallel. Its 64 copies run in the test's own process, which also answers each system call of a
// daemon with injected faults, so they would hold such a daemon up for longer than the hub waits for it.
func TestManyTreeCopiesFitInFewDescriptors(t *testing.T) {
	const copies = 32
	r := rig.Start(t, rig.Options{Descriptors: 1024})
	tree := files{"large": testkit.NoiseString(1, 100<<10)}
	for i := range 300 { // more than a copy would keep open for one batch of fsyncs
		tree[fmt.Sprintf("a/b/c/%d/%d", i%10, i)] = fmt.Sprint(i)
	}
	tree.write(t, r.Path("tree"))
	var boxes []string
	for i := range 4 {
		boxes = append(boxes, r.Agent.Sandbox(fmt.Sprint("box", i)))
		tree.write(t, filepath.Join(boxes[i], "tree"))
	}

	c := r.Client(r.Config)
	destinations := map[*call]string{}
	for i := range copies {
		box := box{name: filepath.Base(boxes[i%len(boxes)]), dir: boxes[i%len(boxes)]}
		name := fmt.Sprint("copy", i)
		in := begin(func() (copywork.Receipt, error) {
			return c.CopyIn(t.Context(), []string{r.Path("tree")}, box.at(name), client.Options{})
		})
		out := begin(func() (copywork.Receipt, error) {
			return c.CopyOut(t.Context(), box.at("tree"), r.Path(name), client.Options{NoFsync: true})
		})
		destinations[in] = filepath.Join(box.dir, name)
		destinations[out] = r.Path(name)
	}
	for copying, destination := range destinations {
		copying.succeeds(t)
		requireFiles(t, destination, tree)
	}
	for _, dir := range boxes {
		if left, _ := filepath.Glob(filepath.Join(dir, copywork.StagingPrefix+"*")); len(left) > 0 {
			t.Errorf("staging folders are left: %q", left)
		}
	}
	// A retry would hide a shortage from the callers.
	for name, log := range map[string]string{"agent": r.Agent.Log(), "hub": r.Hub.Log()} {
		if strings.Contains(log, "too many open files") {
			t.Errorf("the %s ran out of descriptors", name)
		}
	}
}
