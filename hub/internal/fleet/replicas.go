package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/wake"
)

// replica is what a fleet has besides when its hub is one of several. The store says
// where each provider is linked, and each replica mirrors that in its presence. A Link
// to another replica forwards pokes and queries.
type replica struct {
	peers   *store.Peers
	answers wake.Signals

	// The fleet's lock guards these.
	records map[string]store.Link // the latest of each provider
	lapsed  []string              // replicas whose links do not count
	// strays are this replica's links that have ended, and that the store may still
	// have: their providers, by id.
	strays map[string]string
}

func (f *Fleet) share(peers *store.Peers) {
	f.replica = &replica{peers: peers, records: map[string]store.Link{}, strays: map[string]string{}}
	peers.Subscribe(store.LinkChanged, func(news string) {
		var record store.Link
		if json.Unmarshal([]byte(news), &record) == nil {
			f.adopt(record, nil)
		}
	})
	var looked time.Time
	peers.Every("see where providers are linked", store.Poll, func(ctx context.Context) error {
		began := f.now()
		records, err := peers.LinksSince(ctx, looked)
		for _, record := range records {
			f.adopt(record, nil)
		}
		if err == nil {
			looked = began
		}
		return err
	})
	peers.Every("see which replicas live", store.Beat, func(ctx context.Context) error {
		lapsed, err := peers.Lapsed(ctx)
		if err == nil && f.noteLapsed(lapsed) {
			err = f.store.MakeDue(ctx, "") // their work starts to wait for them
		}
		return err
	})
	peers.Every("take providers offline", store.Beat, f.dropStrays)
	peers.Subscribe(store.ProviderRemoved, f.forgetPresence)
	peers.Subscribe(store.Poked, func(news string) {
		provider, works, _ := strings.Cut(news, " ")
		f.PokeHere(provider, strings.Fields(works)...)
	})
	peers.Subscribe(store.Answered, f.replica.answers.Signal)
	hurry := peers.Every("take questions for agents", store.Beat, f.takeQuestions)
	peers.Subscribe(store.Asked, func(replica string) {
		if replica == peers.ID {
			hurry()
		}
	})
	peers.Every("cut off revoked providers", store.Poll, f.cutDistrusted, store.Revoked)
}

// Refresh brings a provider's Presence up to date. On a replica, it may otherwise lag.
func (f *Fleet) Refresh(ctx context.Context, provider string) error {
	_, err := f.look(ctx, provider)
	return err
}

// look also returns the version of the provider's link in the store.
func (f *Fleet) look(ctx context.Context, provider string) (version int64, err error) {
	if f.replica == nil {
		return 0, nil
	}
	record, err := f.replica.peers.Link(ctx, provider)
	if errors.Is(err, store.ErrNotFound) {
		return 0, nil
	} else if err == nil {
		f.adopt(record, nil)
	}
	return record.Version, err
}

// adopt mirrors a record, unless it is old. One of this replica's comes with its link.
func (f *Fleet) adopt(record store.Link, own *Link) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if record.Version <= f.replica.records[record.Provider].Version || record.Replica == f.replica.peers.ID && own == nil {
		return false
	}
	f.replica.records[record.Provider] = record
	if own == nil {
		own = f.farLink(record)
	}
	f.setLink(record.Provider, own)
	return true
}

// noteLapsed takes the providers of replicas offline and online with those, and reports
// whether any went offline.
func (f *Fleet) noteLapsed(lapsed []string) (lost bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r, before := f.replica, f.replica.lapsed
	if r.lapsed = slices.Sorted(slices.Values(lapsed)); slices.Equal(before, r.lapsed) {
		return false
	}
	for provider, record := range r.records {
		if gone := slices.Contains(r.lapsed, record.Replica); record.Replica != r.peers.ID && gone != slices.Contains(before, record.Replica) {
			f.setLink(provider, f.farLink(record))
			lost = lost || gone
		}
	}
	return lost
}

// claim makes link its provider's, if the store still has the version that was looked at.
func (f *Fleet) claim(ctx context.Context, link *Link, version int64) (bool, error) {
	record, err := f.replica.peers.Attach(ctx, store.Link{Provider: link.Provider, ID: link.id, Hello: link.Hello, Version: version})
	if err == nil {
		return f.adopt(record, link), nil
	}
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	f.unclaim(ctx, link.Provider, link.id) // the claim may have gone through all the same
	return false, err
}

// unclaim tells the store that a link has ended, now or when it can.
func (f *Fleet) unclaim(ctx context.Context, provider, id string) (told bool) {
	if f.replica == nil {
		return true
	}
	record, err := f.replica.peers.Detach(ctx, provider, id)
	if err == nil {
		f.adopt(record, nil)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if told = err == nil || errors.Is(err, store.ErrNotFound); told {
		delete(f.replica.strays, id)
	} else {
		f.replica.strays[id] = provider
	}
	return told
}

func (f *Fleet) dropStrays(ctx context.Context) error {
	f.mu.Lock()
	strays := maps.Clone(f.replica.strays)
	f.mu.Unlock()
	for id, provider := range strays {
		if !f.unclaim(ctx, provider, id) {
			return store.ErrUnavailable
		}
		if err := f.store.MakeDue(ctx, provider); err != nil {
			return err
		}
	}
	return nil
}

// cutDistrusted ends the calls of the providers that another replica has revoked, removed
// or replaced.
func (f *Fleet) cutDistrusted(ctx context.Context) error {
	keys, err := f.replica.peers.DistrustedKeys(ctx, f.sessions.Credentials())
	for _, key := range keys {
		switch p, err := f.store.ProviderByKey(ctx, key); {
		case errors.Is(err, store.ErrNotFound):
			f.sessions.Cut(key, errStranger)
		case err != nil:
			return err
		case trusted(p) != nil:
			f.sessions.Cut(key, trusted(p))
		}
	}
	return err
}
