package broker

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
)

// startBundle submits the upload of a bundle, and sends its bytes without the seal.
func (h *ticketHub) startBundle(asked wire.BundleRequest) (work.Work, blob.Seal) {
	shape := copywork.Shape{Format: copywork.FormatFile}
	submission := Submission{Request: copywork.Request{Kind: copywork.KindBundle, Shape: shape}, Bundle: &asked}
	w, _, err := h.Submit(h.t.Context(), h.key, submission)
	testkit.Must(h.t, err)
	seal := h.upload(&Pass{Context: h.t.Context(), Work: w})
	seal.SHA256 = blob.Inline(shape, []byte("bytes")).SHA256
	return w, seal
}

func (h *ticketHub) makeBundle(asked wire.BundleRequest) string {
	w, seal := h.startBundle(asked)
	_, err := h.Seal(h.t.Context(), w, seal, wire.Skips{})
	testkit.Must(h.t, err)
	return w.ID
}

func TestABundleIsKeptForItsTimeToLive(t *testing.T) {
	for asked, lifetime := range map[wire.BundleRequest]time.Duration{{}: ticketWorkTimeout, {Temporary: true}: time.Hour} {
		h := newTicketHub(t)
		id := h.makeBundle(asked)
		h.sweepAfter(lifetime - time.Second)
		h.wantKept(id)
		h.sweepAfter(time.Second)
		h.wantEmptySpool()
		h.sweepAfter(h.Limits().Receipts - time.Second)
		if _, err := h.Bundle(t.Context(), h.key, id); !errors.Is(err, copywork.Expired) {
			t.Errorf("the bundle %+v gives %v", asked, err)
		}
	}
}

func TestAnAbandonedUploadGivesUpItsBytesAndItsName(t *testing.T) {
	h := newTicketHub(t)
	h.startBundle(wire.BundleRequest{Name: "name"})
	h.sweepAfter(h.Limits().NoProgress)
	h.wantEmptySpool()
	h.makeBundle(wire.BundleRequest{Name: "name"})
}

func TestARemovalThatWasCutShortIsFinished(t *testing.T) {
	h := newTicketHub(t)
	id := h.makeBundle(wire.BundleRequest{})
	// This is the first of the removal's two commits.
	_, err := h.Store.ChangeWork(t.Context(), id, func(w *work.Work) error {
		err := work.Release(w)
		w.Due = h.nextDue(*w, h.Now())
		return err
	})
	testkit.Must(t, err)
	h.wantKept(id)
	h.sweepAfter(dropRetry)
	h.wantEmptySpool()
}

func TestTheSweeperRemovesTheBundlesThatARevocationHasMissed(t *testing.T) {
	h := newTicketHub(t)
	h.makeBundle(wire.BundleRequest{})
	_, err := h.Keys.Revoke(t.Context(), auth.Operator, h.key.ID, false)
	testkit.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var sweeping sync.WaitGroup
	sweeping.Go(func() { h.Run(ctx) })
	defer sweeping.Wait()
	defer stop()
	h.wantEmptySpool()
}
