package broker

import (
	"context"
	"syscall"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/capability"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
)

// countRecords returns how many records of an event the store has, once each key has at most keep of each class.
func (h *ticketHub) countRecords(event audit.Event, keep int) int {
	ctx := h.t.Context()
	testkit.Must(h.t, h.Monitor.StoreRecords(ctx))
	testkit.Must(h.t, h.Store.TrimAudit(ctx, store.AuditRetention{Age: time.Hour, Count: keep}, true))
	rows, _, err := h.Store.AuditBefore(ctx, store.AuditQuery{Event: event.String()}, "", 100)
	testkit.Must(h.t, err)
	return len(rows)
}

func TestEachUseOfATicketHasOneRecord(t *testing.T) {
	for _, reusable := range []bool{false, true} {
		h := newTicketHub(t)
		bearer := h.issue(copywork.KindOut, reusable)
		for range 3 {
			h.use(bearer).End()
		}
		if count := h.countRecords(audit.EventTicketUsed, 100); count != 3 {
			t.Errorf("three uses have %d records (reusable: %t)", count, reusable)
		}
	}
}

func TestPollingACommandsOutputPushesOutNoChange(t *testing.T) {
	h := newTicketHub(t)
	h.key.Allow = []string{string(wire.Exec)}
	h.link.Supports = capability.Set{Operations: []string{"attach", "signal"}, Live: true}
	command := work.Work{Work: copywork.Work{ID: secret.NewID(), Sandbox: "box"}, Provider: "host"}
	act := func(kind copywork.Kind, target live.Target) {
		ctx, cancel := context.WithCancelCause(t.Context())
		defer cancel(nil)
		call := CommandCall{Work: command, Request: copywork.Request{Kind: kind}}
		read, err := h.OpenLive(ctx, cancel, h.key, call.liveRequest(target))
		read.Close(ErrCallerGone)
		testkit.Must(t, err)
	}
	act(copywork.KindAttach, live.Target{SendsInput: true})
	act(copywork.KindSignal, live.Target{Signal: syscall.SIGHUP})
	for range 10 {
		act(copywork.KindAttach, live.Target{Output: live.OutputSoFar})
	}
	if count := h.countRecords(audit.EventWorkEnded, 3); count != 2+3 {
		t.Errorf("%d records are left, want those of the input, the signal and three polls", count)
	}
}
