package sched

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/copywork"
)

func (b *bench) waits(id string, reason copywork.WaitReason, other string) {
	b.t.Helper()
	if got := b.Describe([]string{id})[0].WaitingFor; got != (copywork.Wait{Reason: reason, Work: other}) {
		b.t.Errorf("%s waits for %+v", id, got)
	}
}

func TestABackoffIsBlamedOnTheEngineOnlyIfThatHasFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, 8)
		b.offer(ready, "a1 b1")
		down := container.Down{Why: copywork.Errorf(copywork.Busy, "the engine is down")}
		b.Postpone(b.jobs["a1"], runner.Again{Cause: down, After: time.Second / 2})
		b.Postpone(b.jobs["b1"], runner.Again{Cause: context.DeadlineExceeded, After: time.Second / 2})
		b.waits("a1", copywork.WaitEngine, "")
		b.waits("b1", "", "")
		time.Sleep(time.Second)
		synctest.Wait()
		b.waits("a1", "", "")
	})
}

func TestAJobSaysWhyItDoesNotStart(t *testing.T) {
	b := newBench(t, 8)
	b.add(&Job{work: workNamed("a1"), phase: recovering})
	b.offer(ready, "a2")
	b.waits("a2", copywork.WaitWork, "a1")
	b.bind(ready, "b1", "b")
	b.offer(ready, "b2")
	b.waits("b2", copywork.WaitWork, "b1")
	b.LinkLost()
	b.waits("b2", copywork.WaitLink, "")
}

func TestACommandWaitsForASlotOfItsOwnPool(t *testing.T) {
	b := newBench(t, 1)
	for _, id := range []string{"a1", "a2"} {
		b.add(&Job{work: copywork.Work{ID: id, Sandbox: "a", Request: copywork.Request{Kind: copywork.KindExec}}})
	}
	b.offer(ready, "a1 a2")
	b.waits("a1", "", "")
	b.waits("a2", copywork.WaitSlot, "")
}
