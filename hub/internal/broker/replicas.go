package broker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"example.com/sluice/hub/internal/work"

	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/link"
)

// What a broker does besides when it is one of several. Every transition is the same,
// and the store decides between replicas. They only have to wake each other, and to
// know each other's callers and providers before they judge a deadline.

func (b *Broker) join(peers *store.Peers) {
	peers.Subscribe(store.WorkChanged, b.signals.Signal)
	peers.Every("look for lost wake-ups", store.Poll, func(ctx context.Context) error {
		b.signals.SignalAll()
		busy, err := peers.BusyProviders(ctx)
		for _, provider := range busy {
			b.Fleet.PokeHere(provider)
		}
		return err
	})
	var told, renewed time.Time
	peers.Every("note this replica's callers", store.Beat, func(ctx context.Context) (err error) {
		began, renew := time.Now(), time.Since(renewed) > store.Lease/3
		if visits := b.callers.news(told, renew); visits != nil {
			err = peers.NoteVisits(ctx, visits)
		}
		if err == nil {
			if told = began; renew {
				renewed = began
			}
		}
		return err
	})
	peers.Every("forget old callers", time.Minute, func(ctx context.Context) error {
		return peers.ForgetVisits(ctx, b.Now().Add(-b.Limits.NoProgress))
	})
}

// horizon returns the time up to which deadlines can be judged, if any can. A replica
// waits until the others have had time to tell of the callers that they had by then.
func (b *Broker) horizon(now time.Time) (_ time.Time, ok bool) {
	peers := b.Store.Peers()
	if peers == nil {
		return now, true
	}
	horizon := now.Add(-2 * store.Beat)
	return horizon, horizon.After(peers.InTouch())
}

// catchUp learns what the other replicas know of some works' callers and providers.
func (b *Broker) catchUp(ctx context.Context, works ...work.Work) (err error) {
	peers := b.Store.Peers()
	if peers == nil {
		return nil
	}
	var subjects []string
	looked := map[string]bool{}
	for _, w := range works {
		if w.Open() || w.Blob != nil || w.Ticket.Claimed {
			subjects = append(subjects, w.ID, bearerOf(w.ID))
		}
		if w.Open() && !looked[w.Provider] && err == nil {
			looked[w.Provider], err = true, b.Fleet.Refresh(ctx, w.Provider)
		}
	}
	if subjects == nil {
		return err
	}
	visits, visitsErr := peers.Visits(ctx, subjects)
	if err = errors.Join(err, visitsErr); err == nil {
		b.callers.hear(subjects, visits)
	}
	return err
}

// mark is what of an offer can change.
type mark struct {
	seq            int64
	staged, cancel bool
	input          link.Input
}

// isNews reports whether an offer tells the agent anything. Only a replica keeps
// track, since it has to look for news of which it was not told.
func (f *feeder) isNews(w work.Work, o link.Offer) bool {
	if f.offered == nil {
		return true
	}
	before, now := f.offered[w.ID], mark{o.Seq, o.Staged, o.Cancel, o.Input}
	if f.offered[w.ID] = now; !w.Open() {
		delete(f.offered, w.ID)
	}
	if f.review == nil {
		f.review = time.After(store.Poll)
	}
	return now != before
}

// lookAgain has all the work that the agent has open looked at, as if there were news of it.
func (f *feeder) lookAgain() {
	f.review = nil
	f.link.Poke(slices.Collect(maps.Keys(f.offered))...)
}
