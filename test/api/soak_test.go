//go:build soak

package api

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/test/internal/rig"
)

func TestSoakListsAMillionEntries(t *testing.T) {
	const n = 1_000_000
	h := start(t, rig.Options{})
	c := h.admin(t)
	c.fill("million", n)

	began := time.Now()
	c.isFilled(pages[copywork.Entry](c, box+"/list?path=/million&limit=10000"), n)
	t.Logf("100 pages took %s, with their validation", time.Since(began))

	began = time.Now()
	ls := h.Sluice("ls", "box:/million").OK()
	t.Logf("sluice ls took %s", time.Since(began))
	rig.Equal(t, "the count of lines", strings.Count(ls.Stdout, "\n"), n)
	rig.Equal(t, "that the last is last", strings.HasSuffix(ls.Line(), entryName(n-1)), true)
	for name, daemon := range map[string]*rig.Process{"hub": h.Hub, "agent": h.Agent.Process} {
		t.Logf("the %s's memory peaked at %d MiB", name, daemon.Stop().State.SysUsage().(*syscall.Rusage).Maxrss>>10)
	}
}
