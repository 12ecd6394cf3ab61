package agent

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
)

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
		b.add(&job{work: large(fmt.Sprint("a", i))})
	}
	if err := b.checkMemory(large("a-more")); !errors.Is(err, copywork.Busy) {
		t.Errorf("one more: %v", err)
	}
	if err := errors.Join(b.checkMemory(workNamed("a-small")), b.checkMemory(large("b"))); err != nil {
		t.Error(err)
	}
	b.remove("a0")
	b.remove("a1")
	if err := b.checkMemory(large("a-more")); err != nil {
		t.Errorf("after two have ended: %v", err)
	}
}

func TestLookupsAreBoundedAndThoseThatHangStopCounting(t *testing.T) {
	for sandboxes, want := range map[int]int32{1: maxSandboxLookups, 100: maxLookups} {
		synctest.Test(t, func(t *testing.T) {
			var l lookups
			var begun atomic.Int32
			for i := range 100 {
				go func() {
					_ = l.do(t.Context(), fmt.Sprint(i%sandboxes), func() error {
						begun.Add(1)
						<-t.Context().Done()
						return nil
					})
				}()
			}
			synctest.Wait()
			atOnce := begun.Load()
			time.Sleep(slowLookup)
			synctest.Wait()
			if atOnce != want || begun.Load() != 2*want {
				t.Errorf("in %d sandboxes, %d began at once, and then %d", sandboxes, atOnce, begun.Load())
			}
		})
	}
}
