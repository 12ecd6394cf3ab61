package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"example.com/sluice/hub/internal/store"
)

// The store says which replica each provider is linked to. This file mirrors those records into the fleet.

func (r *replica) mirrorLinks() {
	r.peers.Subscribe(store.LinkChanged, func(encoded string) {
		var record store.Link
		if json.Unmarshal([]byte(encoded), &record) == nil {
			r.mirror(record)
		}
	})
	var lastPoll time.Time
	r.peers.Every("see where providers are linked", store.Poll, func(ctx context.Context) error {
		began := r.db.Now()
		records, err := r.peers.LinksSince(ctx, lastPoll)
		if err != nil {
			return err
		}
		for _, record := range records {
			r.mirror(record)
		}
		lastPoll = began
		return nil
	})
	r.peers.Every("see which replicas live", store.Beat, r.checkLeases)
	r.peers.Every("take providers offline", store.Beat, r.retryDetaches)
}

// mirror applies a record to the fleet, unless the record is out of date. A record of one of this replica's own links
// is left to AttachLink, which has the link itself.
func (r *replica) mirror(record store.Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isStale(record) || record.Replica == r.peers.ID {
		return
	}
	r.links[record.Provider] = record
	r.updateFleet(record)
}

// isStale reports whether this record, or a later one, is known already. The caller holds r.mu.
func (r *replica) isStale(record store.Link) bool {
	return record.Version <= r.links[record.Provider].Version
}

// updateFleet tells the fleet about a provider that is not linked to this replica. The caller holds r.mu.
func (r *replica) updateFleet(record store.Link) {
	r.endRoute(record.Provider)
	if record.Replica == "" || slices.Contains(r.expired, record.Replica) {
		r.fleet.SetOffline(record.Provider)
		return
	}
	route := &remoteLink{from: r, record: record}
	route.ctx, route.end = context.WithCancel(context.Background())
	r.routes[record.Provider] = route
	r.fleet.SetRemote(record, route)
}

// endRoute fails the live calls on a provider's remote link, if it has one. The caller holds r.mu.
func (r *replica) endRoute(provider string) {
	if route := r.routes[provider]; route != nil {
		route.end()
		delete(r.routes, provider)
	}
}

func (r *replica) checkLeases(ctx context.Context) error {
	expired, err := r.peers.ExpiredReplicas(ctx)
	if err != nil {
		return err
	}
	wentOffline := r.setExpired(expired)
	r.logLostProviders()
	if wentOffline {
		// The work of those providers now gets a deadline for their return.
		return r.db.MakeDue(ctx, "")
	}
	return nil
}

// setExpired takes providers offline when their replica's lease has run out, and back online when the lease has been
// renewed. It reports whether any provider went offline.
func (r *replica) setExpired(expired []string) (wentOffline bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.expired
	r.expired = slices.Sorted(slices.Values(expired))
	if slices.Equal(before, r.expired) {
		return false
	}
	for _, record := range r.links {
		wasExpired := slices.Contains(before, record.Replica)
		isExpired := slices.Contains(r.expired, record.Replica)
		if record.Replica == r.peers.ID || isExpired == wasExpired {
			continue
		}
		r.updateFleet(record)
		wentOffline = wentOffline || isExpired
	}
	return wentOffline
}

func (r *replica) RefreshLink(ctx context.Context, provider string) (version int64, err error) {
	record, err := r.peers.Link(ctx, provider)
	if errors.Is(err, store.ErrNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	r.mirror(record)
	return record.Version, nil
}

func (r *replica) AttachLink(ctx context.Context, attachment Attachment) (attached bool, err error) {
	if r.relay.Address != "" {
		attachment.Record.Hello.RelayAddress = r.relay.Address
	}
	record, err := r.peers.Attach(ctx, attachment.Record)
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	if err != nil {
		// The statement may have been committed in spite of the error.
		r.DetachLink(ctx, attachment.Record.Provider, attachment.Record.ID)
		return false, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isStale(record) {
		return false, nil
	}
	r.links[record.Provider] = record
	attachment.Install()
	r.endRoute(record.Provider)
	return true, nil
}

func (r *replica) DetachLink(ctx context.Context, provider, linkID string) (recorded bool) {
	record, err := r.peers.Detach(ctx, provider, linkID)
	if err == nil {
		r.mirror(record)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		r.pendingDetaches[linkID] = provider
		return false
	}
	delete(r.pendingDetaches, linkID)
	return true
}

func (r *replica) retryDetaches(ctx context.Context) error {
	r.mu.Lock()
	pending := maps.Clone(r.pendingDetaches)
	r.mu.Unlock()
	for linkID, provider := range pending {
		if recorded := r.DetachLink(ctx, provider, linkID); !recorded {
			return store.ErrUnavailable
		}
		if err := r.db.MakeDue(ctx, provider); err != nil {
			return err
		}
	}
	return nil
}

func (r *replica) ForgetLink(provider string, forget func(provider string) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if forgotten := forget(provider); forgotten {
		delete(r.links, provider)
	}
}
