package cluster

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/relay"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/wake"
	"example.com/sluice/internal/capability"
)

// replica is the Cluster of a hub that shares its store with others.
type replica struct {
	db     *store.Store
	peers  *store.Peers
	log    *zap.Logger
	fleet  FleetHooks
	broker BrokerHooks
	relay  RelayConfig
	relays *relay.Pool
	// answers is signaled, under a question's id, when another replica has answered that question.
	answers wake.Signals

	// mu guards the fields below. It is held while the fleet's table of links is changed to match them,
	// so the fleet must not call the cluster while it holds its own lock.
	mu sync.Mutex
	// links has the latest known record of each provider's link.
	links map[string]store.Link
	// routes has the route of each provider that is linked to another replica.
	routes map[string]*remoteLink
	// expired lists, in sorted order, the replicas whose leases have run out. Their links do not count.
	expired []string
	// loggedExpired is what expired was when the lost providers were last logged.
	loggedExpired []string
	// pendingDetaches has this replica's links that have ended, but that the store may still list.
	// It maps a link's id to its provider.
	pendingDetaches map[string]string
}

// Join makes this process one of the replicas that share db, which must be on PostgreSQL.
func Join(ctx context.Context, db *store.Store, log *zap.Logger) (Cluster, error) {
	if err := db.Join(ctx); err != nil {
		return nil, err
	}
	return &replica{
		db:              db,
		peers:           db.Peers(),
		log:             log,
		links:           map[string]store.Link{},
		routes:          map[string]*remoteLink{},
		pendingDetaches: map[string]string{},
	}, nil
}

func (r *replica) Start(ctx context.Context, onError func(error)) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { r.peers.Run(ctx, onError) })
	return func() {
		cancel()
		running.Wait()
		r.relays.Close()
	}
}

func (*replica) ReceiptLag() time.Duration { return time.Second }

func (r *replica) Publish(topic store.Topic, subject string) { r.peers.Publish(topic, subject) }

// CheckRequest matters during a rolling upgrade. A replica of the first release that offers a work, or only updates its
// record, drops the options that it does not know. A conditional write would then become an unconditional one.
func (r *replica) CheckRequest(ctx context.Context, req copywork.Request) error {
	if len(req.Within) > 0 {
		return r.CheckFormat(ctx, store.FormatTeams, "a key that is limited to paths")
	}
	var firstRelease capability.Set
	if firstRelease.Check("", req) == nil {
		return nil
	}
	return r.CheckFormat(ctx, store.FormatOptions, "an option of this request")
}

func (r *replica) CheckFormat(ctx context.Context, format int, feature string) error {
	older, err := r.peers.OlderReplicas(ctx, format)
	if err != nil || older == 0 {
		return err
	}
	return copywork.Errorf(copywork.Unsupported, "a replica of the hub is too old for %s", feature).
		WithRemedy("Nothing was changed. Try again when all replicas have been upgraded.")
}

func (r *replica) RegisterKeys(keys KeyHooks) {
	r.peers.Every("cut off revoked keys", store.Poll, func(ctx context.Context) error {
		return keys.Review(func(ids []string) ([]store.Key, error) { return r.peers.Keys(ctx, ids) })
	}, store.Revoked)
}

func (r *replica) RegisterFleet(fleet FleetHooks) {
	r.fleet = fleet
	r.mirrorLinks()
	r.serveForwardedMessages()
	r.peers.Subscribe(store.ProviderRemoved, fleet.Removed)
	r.peers.Every("cut off revoked providers", store.Poll, r.findDistrustedProviders, store.Revoked)
	r.peers.Every("see which pools providers are in", store.Poll, fleet.ReviewPools, store.PoolChanged)
}

func (r *replica) findDistrustedProviders(ctx context.Context) error {
	publicKeys, err := r.peers.DistrustedKeys(ctx, r.fleet.PublicKeysInUse())
	if err != nil {
		return err
	}
	for _, publicKey := range publicKeys {
		if err := r.fleet.Distrusted(ctx, publicKey); err != nil {
			return err
		}
	}
	return nil
}

func (r *replica) RegisterBroker(broker BrokerHooks) {
	r.broker = broker
	r.peers.Subscribe(store.WorkChanged, broker.WorkChanged)
	r.peers.Every("look for lost wake-ups", store.Poll, r.wakeEveryone)
	r.shareCallers()
}

// wakeEveryone has all waiting callers, and all local links that have open work, read the store again.
func (r *replica) wakeEveryone(ctx context.Context) error {
	r.broker.AnyWorkChanged()
	busy, err := r.peers.BusyProviders(ctx)
	for _, provider := range busy {
		r.fleet.NotifyLocal(provider)
	}
	return err
}
