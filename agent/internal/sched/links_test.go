package sched

import (
	"testing"

	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

func (b *bench) path(text string) copywork.Path {
	path, err := copywork.ParsePath(text)
	testkit.Must(b.t, err)
	return path
}

// offerOn puts a work on one path at the end of the order.
func (b *bench) offerOn(id string, kind copywork.Kind, path string, followLinks bool) {
	work := workNamed(id)
	work.Request = copywork.Request{Kind: kind, Path: b.path(path), FollowLinks: followLinks}
	b.add(&Job{work: work})
	b.offer(ready, id)
}

// resolve has a running job find that its links lead to path, and checks whether the job may go on.
func (b *bench) resolve(id, path string, wantFree bool) {
	b.t.Helper()
	if free := b.newRun(b.jobs[id]).Resolved(&runner.Resolution{Path: b.path(path)}); free != wantFree {
		b.t.Fatalf("that %s may go on is %v", id, free)
	}
}

func TestLaterWorkWaitsUntilLinksAreReadAndThenOnlyOnTheirTarget(t *testing.T) {
	b := newBench(t, 8)
	b.offerOn("a1", copywork.KindRemove, "/link/file", true)
	b.offerOn("a2", copywork.KindRemove, "/real/file", false)
	b.offerOn("a3", copywork.KindRemove, "/other", false)
	b.starts("a1")
	b.resolve("a1", "/real/file", true)
	b.starts("a3")
	b.end("a1")
	b.starts("a2")
}

func TestLinksAreReadAfterEarlierChangesButNotAfterEarlierReads(t *testing.T) {
	b := newBench(t, 8)
	b.offerOn("a1", copywork.KindRemove, "/anything", false)
	b.offerOn("a2", copywork.KindRemove, "/link/file", true)
	b.starts("a1")
	b.end("a1")
	b.starts("a2")

	b.offerOn("b1", copywork.KindOut, "/real", false)
	b.offerOn("b2", copywork.KindRemove, "/link/file", true)
	b.starts("b1 b2")
	b.resolve("b2", "/real/file", false)
}
