package cluster

import (
	"slices"

	"go.uber.org/zap"

	"example.com/sluice/hub/internal/store"
)

// logLostProviders logs each provider whose replica's lease has run out, once. Only that replica knew when it last
// heard from the provider, so the line has no last contact.
func (r *replica) logLostProviders() {
	// An outage of the database lets every lease run out, so a lease says nothing until all have had time to renew.
	if r.db.Now().Sub(r.peers.ReachableSince()) < store.Poll {
		return
	}
	for _, provider := range r.takeLostProviders() {
		r.log.Warn("provider offline", zap.String("provider", provider),
			zap.String("cause", "the replica that had its link did not renew its lease"))
	}
}

// takeLostProviders returns the providers of the replicas whose leases have run out since the last call.
func (r *replica) takeLostProviders() (providers []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	logged := r.loggedExpired
	r.loggedExpired = r.expired
	if slices.Equal(logged, r.expired) {
		return nil
	}
	for provider, record := range r.links {
		isNew := slices.Contains(r.expired, record.Replica) && !slices.Contains(logged, record.Replica)
		if isNew && record.Replica != r.peers.ID {
			providers = append(providers, provider)
		}
	}
	return providers
}
