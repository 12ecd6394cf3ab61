package cluster

import (
	"maps"
	"slices"
	"time"

	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/link"
)

// trackedOffers remembers what an agent was last told about each of its open works. Another replica may change a
// work, and the notification may be lost, so these works are read again regularly. Only a changed offer is sent.
type trackedOffers struct {
	sent      map[string]offerState
	reviewDue <-chan time.Time
}

// offerState is the part of an offer that can change.
type offerState struct {
	seq                                   int64
	staged, cancel, skipGrace, background bool
	input                                 link.Input
}

func (*replica) NewOfferTracker() OfferTracker { return &trackedOffers{sent: map[string]offerState{}} }

func (t *trackedOffers) Record(offer link.Offer, open bool) (send bool) {
	id := offer.Work.ID
	before := t.sent[id]
	current := offerState{
		seq:        offer.Seq,
		staged:     offer.Staged,
		cancel:     offer.Cancel,
		background: offer.Background,
		skipGrace:  offer.SkipGrace,
		input:      offer.Input,
	}
	if open {
		t.sent[id] = current
	} else {
		delete(t.sent, id)
	}
	if t.reviewDue == nil {
		t.reviewDue = time.After(store.Poll)
	}
	return current != before
}

func (t *trackedOffers) Forget(workID string) { delete(t.sent, workID) }

func (t *trackedOffers) ReviewDue() <-chan time.Time { return t.reviewDue }

func (t *trackedOffers) Review() []string {
	t.reviewDue = nil
	return slices.Collect(maps.Keys(t.sent))
}
