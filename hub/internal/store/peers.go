package store

import (
	"context"
	"slices"
	"sync"
	"time"

	"example.com/sluice/internal/secret"
)

// These intervals set the pace at which replicas keep each other informed.
const (
	// Beat is how often a replica renews its lease, and records which callers it is serving.
	Beat = time.Second
	// Lease is how long a replica, and anything that it holds, counts as alive after its last renewal.
	Lease = 10 * time.Second
	// Poll is how often a replica looks for what a lost notification would have told it.
	Poll = 3 * time.Second
)

// replicaFormat is the version of the tables whose records this replica understands in full. A replica goes on running
// when a newer one upgrades the tables, so each notes its version with its lease.
const replicaFormat = FormatTeams

// These are the versions of the tables that added something which an older replica would drop from a record.
const (
	FormatOptions = 3
	FormatPools   = 4
	FormatBundles = 5
	FormatTeams   = 6
)

// Peers connects one replica to the others. It carries all but live calls, through PostgreSQL.
// All calls of Subscribe and Every must come before Run.
type Peers struct {
	// ID names this run of this replica.
	ID          string
	store       *Store
	engine      *postgresEngine
	subscribers map[Topic][]func(subject string)
	tasks       []periodicTask
	outbox      chan string

	mu sync.Mutex
	// The database's clock read databaseTime at the moment when this process's clock read localTime.
	databaseTime, localTime time.Time
	since                   time.Time // when the unbroken run of renewals began, or zero if the latest renewal failed
	beatErr                 error     // why the latest renewal of the lease failed, or nil
}

// Join makes this process a replica. It needs PostgreSQL.
func (s *Store) Join(ctx context.Context) error {
	const backlog = 1 << 14
	p := &Peers{
		ID:          secret.NewID(),
		store:       s,
		engine:      s.engine.(*postgresEngine),
		subscribers: map[Topic][]func(string){},
		outbox:      make(chan string, backlog),
	}
	s.peers = p
	p.Every("renew the replica's lease", Beat, p.beat)
	p.Every("find the primary database", Lease, p.engine.findPrimary)
	p.Every("tidy the store", time.Minute, p.tidy)
	return p.beat(ctx)
}

// Peers returns nil unless this process is a replica.
func (s *Store) Peers() *Peers { return s.peers }

// Now is the hub's clock, in UTC. All replicas use the database's clock: each reads it whenever it renews its lease,
// and adds the time that its own monotonic clock has counted since.
func (s *Store) Now() time.Time {
	p := s.peers
	if p == nil {
		return time.Now().UTC()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.databaseTime.Add(time.Since(p.localTime))
}

func (p *Peers) beat(ctx context.Context) error {
	var databaseTime time.Time
	start := time.Now()
	err := p.store.query(
		ctx,
		into(&databaseTime),
		`INSERT INTO replicas (id, expires, format) VALUES (?, clock_timestamp() + ? * interval '1 ms', ?)
		ON CONFLICT (id) DO UPDATE SET expires = excluded.expires
		RETURNING clock_timestamp()`,
		p.ID,
		Lease.Milliseconds(),
		replicaFormat,
	)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.beatErr = err
	if err != nil {
		p.since = time.Time{}
		return err
	}
	if p.since.IsZero() || time.Since(p.localTime) > Lease/2 {
		p.since = databaseTime.UTC()
	}
	p.databaseTime = databaseTime.UTC()
	p.localTime = start.Add(time.Since(start) / 2) // the middle of the round trip
	return nil
}

// leaseError returns the error of the latest renewal of the lease, which is a write. p may be nil.
func (p *Peers) leaseError() error {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.beatErr
}

// ReachableSince returns the time from which this replica has reached the database without a break. It returns the
// current time if the database is unreachable now. p may be nil.
func (p *Peers) ReachableSince() time.Time {
	if p == nil {
		return time.Time{}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if silence := time.Since(p.localTime); p.since.IsZero() || silence > Lease/2 {
		return p.databaseTime.Add(silence)
	}
	return p.since
}

// ExpiredReplicas returns the replicas whose lease has run out. Such a replica may still renew its lease later.
func (p *Peers) ExpiredReplicas(ctx context.Context) ([]string, error) {
	return column[string](ctx, p.store, `SELECT id FROM replicas WHERE expires <= now()`)
}

// OlderReplicas counts the running replicas that know only an earlier version of the tables than format.
func (p *Peers) OlderReplicas(ctx context.Context, format int) (count int, err error) {
	// An outage of the database lets every lease run out, so a lease says nothing until all have had time to renew.
	justReconnected := p.store.Now().Sub(p.ReachableSince()) < Poll
	err = p.store.query(ctx, into(&count), `SELECT count(*) FROM replicas WHERE format < ? AND (expires > now() OR ?)`,
		format, justReconnected)
	return count, err
}

// tidy deletes the rows that expired replicas, removed providers and abandoned questions have left behind.
func (p *Peers) tidy(ctx context.Context) error {
	return p.store.transact(ctx, func(ctx context.Context, tx transaction) error {
		if err := tx.lock(ctx, "tidy"); err != nil {
			return err
		}
		for _, statement := range []string{
			`WITH gone AS (DELETE FROM replicas WHERE expires < now() - interval '1 hour' RETURNING id)
				UPDATE links SET replica = '', version = DEFAULT, changed = DEFAULT
				WHERE replica IN (SELECT id FROM gone)`,
			`DELETE FROM links WHERE changed < now() - interval '1 hour'
				AND NOT EXISTS (SELECT FROM providers WHERE providers.id = provider)`,
			`DELETE FROM questions WHERE asked < now() - interval '1 minute'`,
		} {
			if err := tx.exec(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	})
}

// Every makes Run call do at once, then at every interval, and whenever another replica publishes on one of the
// topics. what completes "cannot ..." in the error for a failed call. The returned function asks for an early call.
func (p *Peers) Every(
	what string,
	interval time.Duration,
	do func(context.Context) error,
	topics ...Topic,
) (runSoon func()) {
	task := periodicTask{what: what, interval: interval, do: do, wake: make(chan struct{}, 1)}
	p.tasks = append(p.tasks, task)
	for _, topic := range topics {
		p.Subscribe(topic, func(string) { task.runSoon() })
	}
	return task.runSoon
}

// Run sends and receives notifications and runs the periodic tasks until ctx ends. It then gives up the lease.
// It calls onError for each task that fails, at most once a minute.
func (p *Peers) Run(ctx context.Context, onError func(error)) {
	p.Every("listen to the other replicas", Beat/4, p.listen)
	var running sync.WaitGroup
	running.Go(func() { p.send(ctx) })
	for _, task := range p.tasks {
		running.Go(func() { task.run(ctx, onError) })
	}
	running.Wait()
	// If this fails, the lease runs out by itself.
	_ = p.store.change(ctx, `UPDATE replicas SET expires = now() WHERE id = ?`, p.ID)
}

// Keys returns the API keys that have the given ids.
func (p *Peers) Keys(ctx context.Context, ids []string) ([]Key, error) {
	return all[Key](ctx, p.store, `SELECT record FROM keys WHERE id = ANY(?)`, ids)
}

// DistrustedKeys returns those of the given public keys that belong to a revoked provider, or to no provider.
func (p *Peers) DistrustedKeys(ctx context.Context, publicKeys []string) ([]string, error) {
	// A replica may have thousands of providers, so only these two fields are decoded.
	type trust struct {
		PublicKey string    `json:"public_key"`
		Revoked   time.Time `json:"revoked"`
	}
	providers, err := all[trust](ctx, p.store, `SELECT record FROM providers WHERE public_key = ANY(?)`, publicKeys)
	if err != nil {
		return nil, err
	}
	trusted := make(map[string]bool, len(providers))
	for _, provider := range providers {
		trusted[provider.PublicKey] = provider.Revoked.IsZero()
	}
	return slices.DeleteFunc(slices.Clone(publicKeys), func(key string) bool { return trusted[key] }), nil
}

// BusyProviders returns the providers that have open work in their order.
func (p *Peers) BusyProviders(ctx context.Context) ([]string, error) {
	return column[string](ctx, p.store, `SELECT DISTINCT provider FROM work WHERE open = 1 AND seq > 0`)
}
