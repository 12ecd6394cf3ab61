package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
)

// contender is one way to make a copy. Paths are the machine's own, on both sides.
type contender struct {
	name string
	copy func(src, dst string)
	// exact demands modes and times too, and not only names and bytes.
	exact bool
	// slow gives it one run, and no warm-up.
	slow bool
}

// course is what the contenders of one race do.
type course struct {
	*fixture
	way    way
	source string
	runs   int
	// before, if set, changes the source ahead of each round. Each contender then keeps
	// one destination.
	before func(round int)
}

// result is a contender's runs, without the warm-up.
type result struct {
	name string
	runs []cost
}

// race lets the contenders take turns, so that a change in the machine's speed
// meets them all. Round 0 warms up.
func (c course) race(b *testing.B, contenders ...contender) []result {
	results, want := make([]result, len(contenders)), testkit.Snap(b, c.source)
	home := c.scratch(b, c.way.to())
	for round := range c.runs + 1 {
		if c.before != nil {
			c.before(round)
			want = testkit.Snap(b, c.source)
		}
		for i, who := range contenders {
			if who.slow && round != 1 {
				continue
			}
			// Each run has a new name: ext4 is slow to reuse inodes that were just freed.
			dst := filepath.Join(home, fmt.Sprintf("%d-%d", i, round))
			if c.before != nil {
				dst = filepath.Join(home, fmt.Sprint(i))
			}
			syscall.Sync() // nobody pays for another's writes
			took := c.measure(func() { who.copy(c.source, dst) })
			verify(b, who, testkit.Snap(b, dst), want)
			_ = os.Remove(dst) // a file; a tree stays
			if round > 0 {
				results[i] = result{who.name, append(results[i].runs, took)}
			}
		}
	}
	return results
}

func verify(b *testing.B, who contender, got, want testkit.Snapshot) {
	if len(want) > 1 {
		got, want = got.Below(), want.Below()
	}
	if !who.exact {
		got, want = contents(got), contents(want)
	}
	if testkit.Same(b, got, want); b.Failed() {
		b.Fatalf("the copy that %s made is wrong", who.name)
	}
}

// contents leaves only type and bytes in a snapshot.
func contents(s testkit.Snapshot) testkit.Snapshot {
	bare := testkit.Snapshot{}
	for path, description := range s {
		bare[path] = description[:1] + strings.SplitN(description, " ", 3)[2]
	}
	return bare
}

func (r result) sorted(of func(cost) time.Duration) []time.Duration {
	values := make([]time.Duration, len(r.runs))
	for i, run := range r.runs {
		values[i] = of(run)
	}
	slices.Sort(values)
	return values
}

func wall(c cost) time.Duration { return c.wall }

func (r result) middle(of func(cost) time.Duration) time.Duration { return r.sorted(of)[len(r.runs)/2] }

func (r result) median() float64 { return r.middle(wall).Seconds() }

func (r result) cpu() cpu {
	return cpu{
		client: r.middle(func(c cost) time.Duration { return c.client }),
		hub:    r.middle(func(c cost) time.Duration { return c.hub }),
		agent:  r.middle(func(c cost) time.Duration { return c.agent }),
	}
}

func (r result) sample() sample {
	times := r.sorted(wall)
	return sample{Seconds: r.median(), Spread: (times[len(times)-1] - times[0]).Seconds()}
}
