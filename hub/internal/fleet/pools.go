package fleet

import (
	"context"
	"errors"
	"strings"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/store"
)

// This file makes pools, moves providers between them, and ends what depends on a provider's being in one.

// addPool makes a pool, unless it exists.
func (f *Fleet) addPool(ctx context.Context, name string) error {
	if err := copywork.CheckLabel("pool name", name); err != nil {
		return err
	}
	if err := f.cluster.CheckFormat(ctx, store.FormatPools, "pools"); err != nil {
		return err
	}
	err := f.store.AddPool(ctx, name)
	if errors.Is(err, store.ErrNameTaken) {
		return copywork.Errorf(copywork.NameTaken, "a provider is named %s, so no pool can be", name).
			WithRemedy("Choose another name for the pool.")
	}
	return err
}

// SetPool puts a provider into a pool, or with "" takes it out of its pool. Open work is not affected.
func (f *Fleet) SetPool(ctx context.Context, provider, pool string) error {
	// A pool keeps its name for good, so a request that is going to fail must not make one.
	p, err := f.store.Provider(ctx, provider)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return noProvider(copywork.NotFound, provider)
	case err != nil:
		return err
	case pool != "" && trusted(p) != nil:
		return trusted(p)
	case pool != "":
		if err := f.addPool(ctx, pool); err != nil {
			return err
		}
	}
	_, err = f.change(ctx, provider, func(p *store.Provider) error {
		p.Pool = pool
		if pool == "" {
			p.PoolWarning = ""
		}
		return nil
	}, audit.OfProvider(ctx, audit.EventProviderPoolSet, provider, zap.String("pool", pool)))
	if err != nil {
		return err
	}
	f.cluster.Publish(store.PoolChanged, "")
	return f.reviewPools(ctx)
}

// PoolOf returns the pool that a provider is in. It returns "" if it is in none, or has been removed.
func (f *Fleet) PoolOf(ctx context.Context, provider string) (string, error) {
	p, err := f.store.Provider(ctx, provider)
	if errors.Is(err, store.ErrNotFound) {
		return "", nil
	}
	return p.Pool, err
}

// eachInPool calls visit for a pool's providers, in order of name, until it returns false.
func (f *Fleet) eachInPool(ctx context.Context, pool string, visit func(store.Provider) (more bool)) error {
	for after := ""; ; {
		page, err := f.store.ProvidersByPool(ctx, pool, after, providerPageSize)
		for _, p := range page {
			if p.Pool != pool || !visit(p) {
				return nil
			}
			after = p.Name
		}
		if err != nil || len(page) < providerPageSize {
			return err
		}
	}
}

// WhileSeen returns a context that ends, with the code forbidden, if the key sees a sandbox through its provider's pool
// and the provider leaves that pool. If it has left already, so has the context. The caller must call end, unless it
// gets an error.
func (f *Fleet) WhileSeen(
	ctx context.Context, key auth.Key, sandbox, provider string,
) (_ context.Context, end func(), err error) {
	globs, _ := key.Sandboxes().ForName(sandbox)
	if globs.MatchProvider(store.Provider{Name: provider}) {
		return ctx, func() {}, nil
	}
	pool := globs.Only()
	if pool == "" {
		if pool, err = f.PoolOf(ctx, provider); err != nil {
			return nil, nil, err
		}
	}
	if !globs.MatchProvider(store.Provider{Name: provider, Pool: pool}) {
		unseen, cancel := context.WithCancelCause(ctx)
		cancel(outOfReach(globs, sandbox+"@"+provider))
		return unseen, func() {}, nil
	}
	return f.whileInPool(ctx, provider, pool)
}

// whileInPool returns a context that lasts as long as a provider is in the given pool, which may be "" for none.
func (f *Fleet) whileInPool(ctx context.Context, provider, pool string) (_ context.Context, end func(), err error) {
	membership := provider + " " + pool
	inPool, end := f.memberships.Begin(ctx, membership)
	current, err := f.PoolOf(ctx, provider)
	if err != nil {
		end()
		return nil, nil, err
	}
	if current != pool {
		f.memberships.Cancel(membership, leftPool(provider, pool))
	}
	return inPool, end, nil
}

func leftPool(provider, pool string) error {
	return copywork.Errorf(copywork.Forbidden, "the provider %s has left the pool %s", provider, pool).
		WithRemedy("Use a key whose --sandbox matches that provider.")
}

// reviewPools ends the contexts of whileInPool whose providers have changed their pools.
func (f *Fleet) reviewPools(ctx context.Context) error {
	// The memberships are taken first, so that none of them is newer than what the store says.
	memberships := f.memberships.Credentials()
	pools, err := f.store.PoolsByProvider(ctx)
	if err != nil {
		return err
	}
	for _, membership := range memberships {
		provider, pool, _ := strings.Cut(membership, " ")
		if pools[provider] != pool {
			f.memberships.Cancel(membership, leftPool(provider, pool))
		}
	}
	return nil
}
