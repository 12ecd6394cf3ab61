// Package fleet keeps track of providers. It enrolls and revokes them, knows which are online, and finds the provider
// that a sandbox's name refers to.
//
// resolve.go reads a sandbox's name. If that leads to a pool, lookup.go finds the provider from the hints that
// hints.go keeps.
package fleet

import (
	"context"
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
	version string // the hub's
	now     func() time.Time
	started time.Time
	// sessions holds the running calls on the link, by their provider's public key.
	sessions auth.Sessions
	// memberships holds what must end when a provider changes its pool. See whileInPool.
	memberships auth.Sessions
	// storingHints is a semaphore. It holds a value for each report that is being stored.
	storingHints chan struct{}

	mu       sync.Mutex
	presence map[string]*Presence
}

// New returns the fleet that s stores. address goes into join tokens, and version is the hub's.
func New(s *store.Store, c cluster.Cluster, authority *ca.CA, address, version string, now func() time.Time) *Fleet {
	f := &Fleet{
		store:    s,
		cluster:  c,
		ca:       authority,
		address:  address,
		version:  version,
		now:      now,
		started:  now(),
		presence: map[string]*Presence{},

		storingHints: make(chan struct{}, maxStoringHints),
	}
	c.RegisterFleet(f.clusterHooks())
	return f
}

func noProvider(code copywork.Code, name string) error {
	return copywork.Errorf(code, "there is no provider named %s", name).
		WithRemedy("`sluice provider ls` lists those that have enrolled.")
}

// providerPageSize is how many providers are read from the store at once.
const providerPageSize = 500

// find returns up to limit of the matching providers whose names sort after the given one.
func (f *Fleet) find(
	ctx context.Context,
	after string,
	limit int,
	match func(store.Provider) bool,
) (found []store.Provider, err error) {
	for batch := min(limit, providerPageSize); ; batch = providerPageSize {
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
