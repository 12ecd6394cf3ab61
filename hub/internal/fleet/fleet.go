// Package fleet keeps track of providers. It enrolls and revokes them, knows which are online, and finds the provider
// that a sandbox's name refers to.
package fleet

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/ca"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/store"
)

// Fleet is the hub's providers.
type Fleet struct {
	store   *store.Store
	cluster cluster.Cluster
	ca      *ca.CA
	address string // the link's address, as hosts dial it
	now     func() time.Time
	started time.Time
	// sessions holds the running calls on the link, by their provider's public key.
	sessions auth.Sessions

	mu       sync.Mutex
	presence map[string]*Presence
}

// New returns the fleet that s stores. address goes into join tokens.
func New(s *store.Store, c cluster.Cluster, authority *ca.CA, address string, now func() time.Time) *Fleet {
	f := &Fleet{
		store:    s,
		cluster:  c,
		ca:       authority,
		address:  address,
		now:      now,
		started:  now(),
		presence: map[string]*Presence{},
	}
	c.RegisterFleet(f.clusterHooks())
	return f
}

// Resolve splits NAME[@PROVIDER], and finds the provider if it is left out.
func (f *Fleet) Resolve(ctx context.Context, key auth.Key, name string) (sandbox, provider string, err error) {
	sandbox, provider, qualified := strings.Cut(name, "@")
	err = copywork.CheckLabel("sandbox name", sandbox)
	if err == nil && qualified {
		err = copywork.CheckLabel("provider name", provider)
	}
	switch {
	case err != nil:
	case !key.SeesName(sandbox) || qualified && !key.SeesProvider(provider):
		err = copywork.Errorf(copywork.Forbidden, "this key is limited to the sandboxes %s, and %s is not one", key.Sandbox,
			name).
			WithRemedy("Use a key whose --sandbox matches it.")
	case !qualified:
		provider, err = f.onlyProvider(ctx, key, sandbox)
	default:
		if _, err = f.store.Provider(ctx, provider); errors.Is(err, store.ErrNotFound) {
			err = noProvider(copywork.SandboxNotFound, provider)
		}
	}
	return sandbox, provider, err
}

func noProvider(code copywork.Code, name string) error {
	return copywork.Errorf(code, "there is no provider named %s", name).
		WithRemedy("`sluice provider ls` lists those that have enrolled.")
}

func (f *Fleet) onlyProvider(ctx context.Context, key auth.Key, sandbox string) (string, error) {
	seen, err := f.find(ctx, "", 2, func(p store.Provider) bool { return p.Revoked.IsZero() && key.SeesProvider(p.Name) })
	switch {
	case err != nil:
		return "", err
	case len(seen) == 0:
		return "", copywork.Errorf(copywork.SandboxNotFound, "there is no sandbox named %s, since this key sees no provider",
			sandbox).
			WithRemedy("Enroll a host with `sluice token create` and `sluice-agent enroll`.")
	case len(seen) > 1:
		return "", copywork.Errorf(copywork.SandboxAmbiguous, "%s could be on any of several providers, such as %s or %s",
			sandbox, seen[0].Name, seen[1].Name).
			WithRemedy("Write " + sandbox + "@PROVIDER. `sluice sandbox ls` shows which.")
	}
	return seen[0].Name, nil
}

// find returns up to limit of the matching providers whose names sort after the given one.
func (f *Fleet) find(
	ctx context.Context,
	after string,
	limit int,
	match func(store.Provider) bool,
) (found []store.Provider, err error) {
	const pageSize = 500
	for batch := min(limit, pageSize); ; batch = pageSize {
		page, err := f.store.Providers(ctx, after, batch)
		for _, p := range page {
			after = p.Name
			if len(found) < limit && match(p) {
				found = append(found, p)
			}
		}
		if err != nil || len(page) < batch || len(found) == limit {
			return found, err
		}
	}
}
