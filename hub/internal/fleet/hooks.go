package fleet

import (
	"context"
	"errors"

	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/live"
)

// This file has what the cluster calls when something has happened on another replica.

func (f *Fleet) clusterHooks() cluster.FleetHooks {
	return cluster.FleetHooks{
		SetRemote: func(record store.Link, route cluster.Route) {
			f.setLink(record.Provider, newRemoteLink(record, route))
		},
		SetOffline:      func(provider string) { f.setLink(provider, nil) },
		Removed:         f.forgetPresence,
		ReviewPools:     f.reviewPools,
		NotifyLocal:     f.notifyLocal,
		AskLocal:        f.askLocal,
		CallLocal:       f.callLocal,
		PublicKeysInUse: f.sessions.Credentials,
		Distrusted:      f.cancelIfDistrusted,
	}
}

// findLocalLink returns a provider's link if this process has its control stream.
func (f *Fleet) findLocalLink(provider string) (link *Link, found bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	presence := f.presence[provider]
	if presence == nil || presence.Link == nil {
		return nil, false
	}
	_, isLocal := presence.Link.route.(*localLink)
	return presence.Link, isLocal
}

func (f *Fleet) notifyLocal(provider string, works ...string) {
	if link, found := f.findLocalLink(provider); found {
		link.MarkChanged(works...)
	}
}

func (f *Fleet) askLocal(ctx context.Context, provider, linkID string, query Query) (Answer, error) {
	link, found := f.findLocalLink(provider)
	if !found || link.id != linkID {
		return Answer{}, wentOffline(provider)
	}
	return link.roundTrip(ctx, query)
}

func (f *Fleet) callLocal(ctx context.Context, provider, linkID string, call live.Call) (live.Stream, error) {
	link, found := f.findLocalLink(provider)
	if !found || link.id != linkID {
		return nil, wentOffline(provider)
	}
	return link.Call(ctx, call)
}

// cancelIfDistrusted ends the calls under a public key, if its provider has been revoked, removed or replaced.
func (f *Fleet) cancelIfDistrusted(ctx context.Context, publicKey string) error {
	p, err := f.store.ProviderByKey(ctx, publicKey)
	if errors.Is(err, store.ErrNotFound) {
		f.sessions.Cancel(publicKey, errUnknownKey)
		return nil
	}
	if err != nil {
		return err
	}
	if why := trusted(p); why != nil {
		f.sessions.Cancel(publicKey, why)
	}
	return nil
}
