package fleet

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/wire"
)

// This file has what an operator sees of providers, and can do to them.

// Providers returns up to limit of the providers that key sees, after a name.
func (f *Fleet) Providers(ctx context.Context, key auth.Key, after string, limit int) ([]wire.Provider, error) {
	found, err := f.find(ctx, after, limit, key.SeesProvider)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	depths, err := f.store.QueueDepths(ctx, found[0].Name, found[len(found)-1].Name)
	described := make([]wire.Provider, len(found))
	for i, p := range found {
		described[i] = f.describe(p, depths[p.Name])
	}
	return described, err
}

// Provider returns one provider, if key sees it.
func (f *Fleet) Provider(ctx context.Context, key auth.Key, name string) (wire.Provider, error) {
	p, err := f.store.Provider(ctx, name)
	if errors.Is(err, store.ErrNotFound) || err == nil && !key.SeesProvider(p) {
		err = noProvider(copywork.NotFound, name)
	}
	if err != nil {
		return wire.Provider{}, err
	}
	depths, err := f.store.QueueDepths(ctx, name, name)
	return f.describe(p, depths[name]), err
}

func (f *Fleet) describe(p store.Provider, depth int) wire.Provider {
	out := wire.Provider{
		Name: p.Name, State: wire.Offline, Online: f.Presence(p.Name).Link != nil, Version: p.Version, Address: p.Address,
		EnrolledAt: p.Enrolled, SeenAt: p.Seen, Token: p.Token, Ephemeral: p.Ephemeral, CertificateExpiresAt: p.Expires,
		QueueDepth: depth, ClashedAt: p.Clashed, ClashAddress: p.ClashAddress,
		Pool: p.Pool, PoolWarning: p.PoolWarning,
	}
	switch {
	case !p.Revoked.IsZero():
		out.State, out.Online = wire.Revoked, false
	case !p.Drained.IsZero():
		out.State = wire.Draining
	case out.Online:
		out.State = wire.Online
	}
	return out
}

func (f *Fleet) change(ctx context.Context, name string, edit func(*store.Provider) error) (store.Provider, error) {
	p, err := f.store.ChangeProvider(ctx, name, edit)
	if errors.Is(err, store.ErrNotFound) {
		err = noProvider(copywork.NotFound, name)
	}
	return p, err
}

// Drain stops new work from going to a provider, or with drain false lets it resume. Open work is not affected.
func (f *Fleet) Drain(ctx context.Context, name string, drain bool) error {
	_, err := f.change(ctx, name, func(p *store.Provider) error {
		p.Drained = cmp.Or(p.Drained, f.now())
		if !drain {
			p.Drained = time.Time{}
		}
		return trusted(*p)
	})
	return err
}

// Revoke bans a provider's key, and with it every certificate for that key, and ends the provider's calls. The name
// stays taken until Forget is called. remove records that Forget is to follow.
func (f *Fleet) Revoke(ctx context.Context, name string, remove bool) (store.Provider, error) {
	p, err := f.change(ctx, name, func(p *store.Provider) error {
		p.Revoked = cmp.Or(p.Revoked, f.now())
		p.Removing = remove
		return nil
	})
	if err == nil {
		f.endCalls(p.PublicKey, trusted(p))
	}
	return p, err
}

// endCalls ends the calls under a public key, on every replica.
func (f *Fleet) endCalls(publicKey string, why error) {
	f.sessions.Cancel(publicKey, why)
	f.cluster.Publish(store.Revoked, "")
}

// Forget removes a provider that has been revoked, and frees its name.
func (f *Fleet) Forget(ctx context.Context, p store.Provider) error {
	f.forgetPresence(p.Name)
	defer f.cluster.Publish(store.ProviderRemoved, p.Name)
	return f.store.RemoveProvider(ctx, p.PublicKey)
}

// Abandoned returns the ephemeral providers that have been offline for longer than ttl.
func (f *Fleet) Abandoned(ctx context.Context, ttl time.Duration) ([]store.Provider, error) {
	before := f.now().Add(-ttl)
	if f.store.AvailableSince().After(before) {
		return nil, nil // nobody could link while the store was down
	}
	return f.find(ctx, "", math.MaxInt, func(p store.Provider) bool {
		if !p.Ephemeral || trusted(p) != nil { // A revoked provider keeps its name and its record.
			return false
		}
		presence := f.Presence(p.Name)
		return presence.Link == nil && presence.Since.Before(before) && p.Enrolled.Before(before)
	})
}

// trusted refuses a provider that has been revoked.
func trusted(p store.Provider) error {
	if p.Revoked.IsZero() {
		return nil
	}
	return copywork.Errorf(copywork.Forbidden, "the provider %s was revoked at %s", p.Name,
		p.Revoked.Format(time.RFC3339)).
		WithRemedy("To bring it back, enroll it with a new key and a token from `sluice token create --replace " + p.Name + "`.")
}

// takesWork refuses new work for a provider that is gone, revoked or draining.
func (f *Fleet) takesWork(ctx context.Context, name string) error {
	p, err := f.store.Provider(ctx, name)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return noProvider(copywork.SandboxNotFound, name)
	case err == nil && p.Revoked.IsZero() && !p.Drained.IsZero():
		return copywork.Errorf(copywork.ProviderOffline, "the provider %s is draining, and takes no new work", name).
			WithRemedy("Use another provider, or try again after `sluice provider undrain " + name + "`.")
	}
	return cmp.Or(err, trusted(p))
}
