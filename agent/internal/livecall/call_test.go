package livecall

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
)

// recorder is a hub that notes what it is sent.
type recorder struct {
	replies, heads, ends int
	data                 int
}

func (r *recorder) receive(reply live.Reply) {
	r.replies++
	r.data += len(reply.Data)
	if reply.Head != nil {
		r.heads++
	}
	if reply.End != nil {
		r.ends++
	}
}

func TestASmallAnswerIsOneReply(t *testing.T) {
	var hub recorder
	call, _ := NewTable(t.Context(), hub.receive).Open("w", live.InitialCredit)
	call.Begin(live.Head{})
	_, _ = call.Write(make([]byte, live.InitialCredit))
	call.End(copywork.Receipt{})
	if want := (recorder{replies: 1, heads: 1, ends: 1, data: live.InitialCredit}); hub != want {
		t.Errorf("the hub got %+v, want %+v", hub, want)
	}
}

func TestACallSendsNoMoreThanItsCreditAndStopsWhenCanceled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hub recorder
		table := NewTable(t.Context(), hub.receive)
		call, _ := table.Open("w", 100)
		var err error
		go func() { _, err = call.Write(make([]byte, 4*live.MaxData)) }()
		synctest.Wait()
		before := hub.data
		table.Control(live.Control{Work: "w", Credit: live.MaxData})
		synctest.Wait()
		if before != 100 || hub.data != 100+live.MaxData {
			t.Errorf("the hub got %d bytes, and then %d", before, hub.data)
		}
		table.Control(live.Control{Work: "w", Cancel: true})
		synctest.Wait()
		if !errors.Is(err, copywork.Canceled) {
			t.Errorf("the write ended with %v", err)
		}
	})
}

func TestAFailedCallWithholdsItsLastData(t *testing.T) {
	var hub recorder
	call, _ := NewTable(t.Context(), hub.receive).Open("w", 1<<30)
	call.Begin(live.Head{})
	_, _ = call.Write(make([]byte, 2*live.MaxData))
	var failed copywork.Receipt
	failed.End(copywork.Errorf(copywork.SourceChanged, "it changed"))
	call.End(failed)
	if hub.data != live.MaxData || hub.ends != 1 {
		t.Errorf("the hub got %+v", hub)
	}
}

func TestOpenCallsAreBounded(t *testing.T) {
	table := NewTable(t.Context(), func(live.Reply) {})
	var last *Call
	for i := range maxCalls {
		last, _ = table.Open(fmt.Sprint(i), 0)
	}
	if _, err := table.Open("more", 0); !errors.Is(err, copywork.Busy) {
		t.Errorf("one more call gives %v", err)
	}
	last.End(copywork.Receipt{})
	if _, err := table.Open("more", 0); err != nil {
		t.Errorf("after one has ended: %v", err)
	}
}
