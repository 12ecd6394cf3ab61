package sched

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
)

// bench is a scheduler whose jobs run until the test ends them. A job's sandbox is the
// first letter of its id.
type bench struct {
	*Scheduler
	t       *testing.T
	seq     int64
	started []string
	ctxs    map[string]context.Context
}

func newBench(t *testing.T, slots int) *bench {
	b := &bench{t: t, ctxs: map[string]context.Context{}}
	b.Scheduler = New(
		t.Context(),
		Limits{Slots: slots, Commands: slots, SandboxCommands: slots - slots/4},
		func(ctx context.Context, run *Run) {
			b.started = append(b.started, run.Work.ID)
			b.ctxs[run.Work.ID] = ctx
		},
	)
	return b
}

var (
	ready   = link.Offer{Input: link.InputReady}
	staged  = link.Offer{Input: link.InputReady, Staged: true}
	flowing = link.Offer{Input: link.InputFlowing}
	unsent  = link.Offer{Input: link.InputWaiting}
)

// workNamed returns a read, which waits for no other read.
func workNamed(id string) copywork.Work {
	return copywork.Work{ID: id, Sandbox: id[:1], Request: copywork.Request{Kind: copywork.KindOut}}
}

// offer puts each of ids at the end of the order.
func (b *bench) offer(o link.Offer, ids string) {
	for id := range strings.FieldsSeq(ids) {
		if state, _ := b.Lookup(id); state == Unknown {
			b.add(&Job{work: workNamed(id)})
		}
		b.seq++
		o.Work, o.Seq = workNamed(id), b.seq
		b.Update(o, func(copywork.Work) {})
	}
}

func (b *bench) end(id string) { b.Finish(b.jobs[id]) }

// starts checks which jobs have started since it was last called.
func (b *bench) starts(ids string) {
	b.t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.Equal(b.started, strings.Fields(ids)) {
		b.t.Fatalf("%v started, want [%s]", b.started, ids)
	}
	b.started = nil
}

func TestStagedWorkGoesBeforeLaterWorkOfItsSandbox(t *testing.T) {
	b := newBench(t, 8)
	b.offer(staged, "a1 a2")
	b.offer(ready, "a3 a4 b1")
	b.starts("a1 b1")
	b.end("a1")
	b.starts("a2")
	b.end("a2")
	b.starts("a3 a4")
}

func TestUploadTakesItsPlaceWhenItIsWhole(t *testing.T) {
	b := newBench(t, 8)
	b.offer(unsent, "a1")
	b.offer(staged, "a2")
	b.starts("a2")
	b.offer(staged, "a1")
	b.starts("")
	b.end("a2")
	b.starts("a1")
}

func TestNothingStartsUntilANewLinkHasStatedItsPlace(t *testing.T) {
	b := newBench(t, 8)
	b.offer(staged, "a1 a2")
	b.starts("a1")
	b.LinkLost()
	b.end("a1")
	b.starts("")
	b.offer(staged, "a2")
	b.starts("a2")
}

func TestUnfinishedUploadsShareAQuarterOfTheSlots(t *testing.T) {
	b := newBench(t, 8)
	b.offer(flowing, "a1 b1 c1 d1")
	b.starts("a1 b1")
	b.offer(ready, "d1")
	b.starts("d1")
	b.offer(ready, "a1")
	b.starts("c1")
}

func TestLastQuarterIsKeptForIdleSandboxes(t *testing.T) {
	b := newBench(t, 8)
	b.offer(flowing, "b1")
	b.offer(ready, "a1 a2 a3 a4 a5 a6")
	b.starts("b1 a1 a2 a3 a4 a5")
	b.offer(flowing, "c1")
	b.starts("")
	b.offer(ready, "b2 b3 d1 e1")
	b.starts("b2 d1")
}

func TestFreeSlotGoesToTheSandboxWithTheFewest(t *testing.T) {
	b := newBench(t, 8)
	b.offer(ready, "b1 a1 a2 a3 a4 a5 a6 b2")
	b.starts("b1 a1 a2 a3 a4 a5")
	b.end("a1")
	b.starts("b2")
}

func TestCanceledWorkNeedsNeitherASlotNorItsTurn(t *testing.T) {
	for name, cancel := range map[string]func(*bench){
		"by an offer":   func(b *bench) { b.offer(link.Offer{Cancel: true}, "a1 a2") },
		"by being left": func(b *bench) { b.LinkLost(); b.CancelUnoffered() },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, 1)
			b.offer(staged, "a1 a2")
			cancel(b)
			b.starts("a1 a2")
			for id, ctx := range b.ctxs {
				if !errors.Is(context.Cause(ctx), copywork.Canceled) {
					t.Errorf("%s runs on", id)
				}
			}
		})
	}
}

func TestClosedBoardStartsNothing(t *testing.T) {
	b := newBench(t, 8)
	b.Close()
	b.offer(ready, "a1")
	b.starts("")
}

func TestSuspectsRunApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, 8)
		for i := range 3 {
			b.add(&Job{work: workNamed(fmt.Sprint("s", i)), quarantined: true})
		}
		b.offer(flowing, "s0")
		b.offer(ready, "s1 a1 s2")
		b.starts("s1")
		b.end("s1")
		b.starts("s2")
		time.Sleep(HeadStart)
		synctest.Wait()
		b.starts("a1")
		b.offer(ready, "s0")
		b.starts("")
		b.end("s2")
		b.starts("s0")
	})
}

func TestCommandsTakeNoSlotFromCopies(t *testing.T) {
	b := newBench(t, 4)
	for _, id := range strings.Fields("a1 a2 a3 a4 b1 c1") {
		b.add(&Job{work: copywork.Work{ID: id, Sandbox: id[:1], Request: copywork.Request{Kind: copywork.KindExec}}})
		b.offer(ready, id)
	}
	b.starts("a1 a2 a3 b1")
	b.offer(ready, "a5 a6 a7 d1")
	b.starts("a5 a6 a7 d1")
	b.end("b1")
	b.starts("c1")
}

// bind offers a work that is still being bound.
func (b *bench) bind(o link.Offer, id, sandbox string) *Job {
	j := &Job{work: copywork.Work{ID: id, Sandbox: sandbox}, phase: binding}
	b.add(j)
	b.offer(o, id)
	return j
}

func (b *bench) boundTo(j *Job, incarnation string) {
	work := workNamed(j.work.ID)
	work.Sandbox = j.work.Sandbox
	work.Incarnation = incarnation
	b.Bound(j, work)
}

func TestBindingKeepsTheOrderOfOneSandboxAndHoldsNoOther(t *testing.T) {
	b := newBench(t, 8)
	first, second, other := b.bind(ready, "1", "a"), b.bind(ready, "2", "a"), b.bind(ready, "3", "b")
	b.boundTo(second, "A")
	b.boundTo(other, "B")
	b.starts("3")
	b.boundTo(first, "A")
	b.starts("1 2")
}

func TestAContainerHasOneOrderUnderAllItsNames(t *testing.T) {
	id := strings.Repeat("ab", 32)
	for _, names := range [][2]string{{"job", id[:12]}, {id, "job"}} {
		b := newBench(t, 8)
		first, second := b.bind(staged, "1", names[0]), b.bind(ready, "2", names[1])
		b.boundTo(second, id)
		b.starts("")
		b.boundTo(first, id)
		b.starts("1")
		b.end("1")
		b.starts("2")
	}
}

func TestRecoveryHoldsItsSandboxAlone(t *testing.T) {
	b := newBench(t, 1)
	b.add(&Job{work: workNamed("a1"), phase: recovering})
	b.offer(ready, "a2 b1")
	b.starts("b1")
	b.end("b1")
	b.starts("")
	b.end("a1")
	b.starts("a2")
}

func TestAnUnjournaledWorkKeepsItsPathButNoSlot(t *testing.T) {
	b := newBench(t, 1)
	for _, id := range []string{"a1", "a2"} {
		b.add(&Job{work: copywork.Work{ID: id, Sandbox: "a", Request: copywork.Request{Kind: copywork.KindRemove}}})
	}
	b.offer(ready, "a1 a2 b1")
	b.starts("a1")
	b.FreeSlot(b.jobs["a1"])
	b.starts("b1")
	b.end("b1")
	b.starts("")
	b.end("a1")
	b.starts("a2")
}

func TestPostponedWorkKeepsItsPlaceButNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, 1)
		b.offer(staged, "a1 a2 b1")
		b.starts("a1")
		b.Postpone(b.jobs["a1"], runner.Again{After: time.Second / 2})
		b.starts("b1")
		b.end("b1")
		b.starts("")
		time.Sleep(time.Second)
		synctest.Wait()
		b.starts("a1")
	})
}

func TestOneSandboxGetsHalfOfTheSlotsForUnfinishedUploads(t *testing.T) {
	b := newBench(t, 16)
	b.offer(flowing, "a1 a2 a3 a4 b1")
	b.starts("a1 a2 b1")
}

func TestFewCanceledWorksOfASandboxTidyUpAtOnce(t *testing.T) {
	b := newBench(t, 16)
	b.offer(link.Offer{Cancel: true}, "a1 a2 a3 a4 a5 b1")
	b.starts("a1 a2 a3 a4 b1")
	b.end("a1")
	b.starts("a5")
}

func TestLargeRequestsOfOneSandboxGetABoundedShare(t *testing.T) {
	b := newBench(t, 8)
	large := func(id string) copywork.Work {
		work := workNamed(id)
		work.Request.Sync.Wanted = make([]byte, copywork.MaxWanted)
		return work
	}
	for i := range maxRequestBytes / 4 / copywork.MaxWanted {
		b.add(&Job{work: large(fmt.Sprint("a", i))})
	}
	if err := b.CheckMemory(large("a-more")); !errors.Is(err, copywork.Busy) {
		t.Errorf("one more: %v", err)
	}
	if err := errors.Join(b.CheckMemory(workNamed("a-small")), b.CheckMemory(large("b"))); err != nil {
		t.Error(err)
	}
	b.Remove("a0")
	b.Remove("a1")
	if err := b.CheckMemory(large("a-more")); err != nil {
		t.Errorf("after two have ended: %v", err)
	}
}
