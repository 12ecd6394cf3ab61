package broker

import (
	"context"
	"errors"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/live"
)

// This file has what the hub sends on a provider's control stream. provider.go handles what the provider sends.

// Agent is the agent's end of a provider's control stream.
type Agent interface {
	Offer(link.Offer) error
	Synced() error
	Ask(fleet.Query) error
	WatchNames(enabled bool) error
	Call(live.Call) error
	Control(live.Control) error
}

// Feed offers an agent its open work in order, and then each new work and each change to a work, until the link ends.
func (b *Broker) Feed(l *fleet.Link, agent Agent) error {
	f := b.newFeeder(l, agent)
	err := f.offerNew()
	if err == nil {
		err = agent.Synced()
	}
	for err == nil {
		select {
		case <-l.Wake:
			if err = f.offerNew(); err == nil {
				err = f.offerChanges()
			}
		case <-f.offers.ReviewDue():
			l.MarkChanged(f.offers.Review()...)
		case q := <-l.Queries:
			err = agent.Ask(q)
		case <-l.Names.Wake:
			err = agent.WatchNames(l.Names.Wanted())
		case <-l.Live.Wake:
			err = f.sendLive()
		case <-l.Context().Done():
			err = context.Cause(l.Context())
		}
	}
	return err
}

type feeder struct {
	*Broker
	link   *fleet.Link
	agent  Agent
	sent   int64 // the last place in the order that was offered
	offers cluster.OfferTracker
}

func (b *Broker) newFeeder(l *fleet.Link, agent Agent) *feeder {
	return &feeder{Broker: b, link: l, agent: agent, offers: b.Cluster.NewOfferTracker()}
}

func (f *feeder) offerNew() error {
	for {
		page, err := f.Store.WorkToOffer(f.link.Context(), f.link.Provider, f.sent, pageSize)
		for _, w := range page {
			if err := f.offer(w); err != nil {
				return err
			}
			f.sent = w.Seq
		}
		if err != nil || len(page) < pageSize {
			return err
		}
	}
}

// sendLive sends the live calls that are waiting, after the offers of all work that the store had when they were made.
// So the agent knows every staged work that a call must wait for, even if another replica's notification is late.
func (f *feeder) sendLive() error {
	calls, controls := f.link.Live.Take()
	if len(calls) > 0 {
		if err := f.offerNew(); err != nil {
			return err
		}
	}
	for _, control := range controls {
		if err := f.agent.Control(control); err != nil {
			return err
		}
	}
	for _, call := range calls {
		if err := f.agent.Call(call); err != nil {
			return err
		}
	}
	return nil
}

func (f *feeder) offerChanges() error {
	for _, id := range f.link.TakeChanges() {
		w, err := f.Store.Work(f.link.Context(), id)
		// An open work that comes later in the order is left for offerNew, so that first offers stay in order.
		if err == nil && (w.Seq <= f.sent || !w.Open()) {
			err = f.offer(w)
		}
		if errors.Is(err, store.ErrNotFound) {
			f.offers.Forget(id)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (f *feeder) giveUp(w work.Work, why *copywork.Error) error {
	_, err := f.change(f.link.Context(), w.ID, func(w *work.Work, now time.Time) error {
		return work.GiveUp(w, why, now)
	})
	return err
}

func (f *feeder) offer(w work.Work) error {
	if w.Queue != f.link.Queue {
		// This link may be the outdated one, if the provider has since connected to another replica.
		if err := f.Fleet.Refresh(f.link.Context(), w.Provider); err != nil {
			return err
		}
		if err := context.Cause(f.link.Context()); err != nil {
			return err
		}
		why := copywork.Errorf(copywork.ProviderOffline, "the provider %s came back with a new queue", w.Provider).
			WithRemedy("Nothing was changed. Try again.")
		return f.giveUp(w, why)
	}
	// A host that has gone back to an earlier agent would ignore the limit on the work's paths.
	if w.Open() && len(w.Request.Within) > 0 {
		if err := f.link.Supports.Check(w.Provider, w.Request); err != nil {
			return f.giveUp(w, copywork.AsError(err))
		}
	}
	if !w.Open() && w.Cancel == nil {
		f.offers.Forget(w.ID)
		return nil
	}
	o := link.Offer{
		Work:       w.Work,
		Seq:        w.Seq,
		Staged:     w.HoldsLaterWork(),
		Cancel:     w.Cancel != nil,
		Background: w.InBackground(),
		SkipGrace:  w.SkipGrace,
	}
	if w.Open() && w.Blob.IsInline() {
		o.Inline = w.Blob
	}
	if w.Open() && w.Input != nil && !w.Blob.IsInline() && !w.Input.CacheUntil.IsZero() {
		o.Bundle = link.Bundle{ID: w.Input.Bundle, SHA256: w.Blob.SHA256, Expires: w.Input.CacheUntil}
	}
	if w.AwaitsInput() {
		o.Input = link.InputWaiting
		if f.Spool.Flowing(f.link.Context(), w.ID) {
			o.Input = link.InputFlowing
		}
	}
	if send := f.offers.Record(o, w.Open()); !send {
		return nil
	}
	return f.agent.Offer(o)
}
