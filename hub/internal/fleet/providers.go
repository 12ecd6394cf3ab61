package fleet

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/wire"
)

// This file has what an operator sees of providers, and can do to them.

// Providers returns up to limit of the providers that key sees and filter chooses, after a name.
func (f *Fleet) Providers(
	ctx context.Context, key auth.Key, filter wire.ProviderFilter, after string, limit int,
) ([]wire.Provider, error) {
	isChosen, err := f.chooser(filter)
	if err != nil {
		return nil, err
	}
	found, err := f.find(ctx, after, limit, func(p store.Provider) bool {
		return key.Sandboxes().MatchProvider(p) && isChosen(p)
	})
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
	if errors.Is(err, store.ErrNotFound) || err == nil && !key.Sandboxes().MatchProvider(p) {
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
		Pool: p.Pool, PoolWarning: p.PoolWarning, Cordoned: !p.Cordoned.IsZero(), HubVersion: f.version,
	}
	switch {
	case !p.Revoked.IsZero():
		out.State = wire.Revoked
		out.Online = false
	case p.Held:
		out.State = wire.Held
	case !p.Drained.IsZero():
		out.State = wire.Draining
	case out.Cordoned:
		out.State = wire.Cordoned
	case out.Online:
		out.State = wire.Online
	}
	return out
}

func (f *Fleet) change(
	ctx context.Context, name string, edit func(*store.Provider) error, records ...*audit.Record,
) (store.Provider, error) {
	p, err := f.store.ChangeProvider(ctx, name, edit, records...)
	if errors.Is(err, store.ErrNotFound) {
		err = noProvider(copywork.NotFound, name)
	}
	return p, err
}

// Drain stops new work from going to a provider. Open work is not affected.
func (f *Fleet) Drain(ctx context.Context, name string) error {
	return f.changeTrusted(ctx, name, audit.EventProviderDrained, func(p *store.Provider) {
		p.Drained = cmp.Or(p.Drained, f.now())
	})
}

// Undrain undoes Drain.
func (f *Fleet) Undrain(ctx context.Context, name string) error {
	return f.changeTrusted(ctx, name, audit.EventProviderUndrained, func(p *store.Provider) { p.Drained = time.Time{} })
}

// Cordon stops new changes and commands from going to a provider. Its sandboxes can still be read, and open work is
// not affected.
func (f *Fleet) Cordon(ctx context.Context, name string) error {
	if err := f.cluster.CheckFormat(ctx, store.FormatTeams, "a cordon"); err != nil {
		return err
	}
	return f.changeTrusted(ctx, name, audit.EventProviderCordoned, func(p *store.Provider) {
		p.Cordoned = cmp.Or(p.Cordoned, f.now())
	})
}

// Uncordon undoes Cordon.
func (f *Fleet) Uncordon(ctx context.Context, name string) error {
	return f.changeTrusted(ctx, name, audit.EventProviderUncordoned, func(p *store.Provider) { p.Cordoned = time.Time{} })
}

// Admit lets a provider link that has been held since a restore.
func (f *Fleet) Admit(ctx context.Context, name string) error {
	_, err := f.change(ctx, name, func(p *store.Provider) error {
		if !p.Held {
			return cmp.Or(trusted(*p), store.ErrUnchanged)
		}
		p.Held = false
		return trusted(*p)
	}, audit.OfProvider(ctx, audit.EventProviderAdmitted, name))
	return err
}

// changeTrusted edits a provider, unless it has been revoked.
func (f *Fleet) changeTrusted(ctx context.Context, name string, event audit.Event, edit func(*store.Provider)) error {
	_, err := f.change(ctx, name, func(p *store.Provider) error {
		edit(p)
		return trusted(*p)
	}, audit.OfProvider(ctx, event, name))
	return err
}

// Revoke bans a provider's key, and with it every certificate for that key, and ends the provider's calls. The name
// stays taken until Forget is called. remove records that Forget is to follow. The fields go into the audit record.
func (f *Fleet) Revoke(ctx context.Context, name string, remove bool, fields ...zap.Field) (store.Provider, error) {
	event := audit.EventProviderRevoked
	if remove {
		event = audit.EventProviderRemoved
	}
	p, err := f.change(ctx, name, func(p *store.Provider) error {
		p.Revoked = cmp.Or(p.Revoked, f.now())
		p.Removing = remove
		return nil
	}, audit.OfProvider(ctx, event, name, fields...))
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
		// A revoked provider keeps its name and its record, and a held one has not been allowed to link.
		if !p.Ephemeral || trusted(p) != nil || p.Held {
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

// HeldError refuses the call of a provider that is held. The provider's identity is not in doubt.
type HeldError struct{ error }

func (e HeldError) Unwrap() error { return e.error }

// errHeld has the code that makes an agent of any version keep trying to link.
func errHeld(name string) *copywork.Error {
	const message = "the hub was restored from a backup, and holds the link of %s until an operator has admitted it"
	return copywork.Errorf(copywork.HubUnreachable, message, name).
		WithRemedy("If the host is still trusted, run `sluice provider admit " + name + "`.")
}

// takesWork refuses new work for a provider that is gone, revoked, held or draining. It refuses work that may change a
// sandbox if the provider is cordoned.
func (f *Fleet) takesWork(ctx context.Context, name string, writes bool) error {
	p, err := f.store.Provider(ctx, name)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return noProvider(copywork.SandboxNotFound, name)
	case err != nil || trusted(p) != nil:
		return cmp.Or(err, trusted(p))
	case p.Held:
		held := errHeld(name)
		return copywork.Errorf(copywork.ProviderOffline, "%s", held.Message).WithRemedy(held.Remedy)
	case !p.Drained.IsZero():
		return copywork.Errorf(copywork.ProviderOffline, "the provider %s is draining, and takes no new work", name).
			WithRemedy("Use another provider, or try again after `sluice provider undrain " + name + "`.")
	case writes && !p.Cordoned.IsZero():
		const message = "the provider %s is cordoned: its sandboxes can be read, but take no changes and no commands"
		return copywork.Errorf(copywork.ProviderOffline, message, name).
			WithRemedy("Use another provider, or try again after `sluice provider uncordon " + name + "`.")
	}
	return nil
}
