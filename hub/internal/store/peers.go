package store

import (
	"context"
	"fmt"
	"sync"
	"time"

	"example.com/sluice/internal/secret"
)

// The pace at which replicas keep each other informed.
const (
	// Beat is how often a replica renews its lease, and says who is calling on it.
	Beat = time.Second
	// Lease is how long a replica, or anything that it holds, outlasts its last word.
	Lease = 10 * time.Second
	// Poll is how often a replica looks for what a lost notification would have told it.
	Poll = 3 * time.Second
)

// Peers is one replica's way to the others, all of which leads through PostgreSQL.
// Register with Subscribe and Keep before Run.
type Peers struct {
	// ID names this run of this replica.
	ID      string
	store   *Store
	engine  *postgresEngine
	hearers map[Topic][]func(subject string)
	chores  []chore
	outbox  chan string

	mu sync.Mutex
	// The database's clock said told when this process's said read.
	told, read time.Time
	since      time.Time // zero while the database does not answer
	beatErr    error     // why the latest renewal of the lease failed, or nil
}

// Join makes this process a replica. It needs PostgreSQL.
func (s *Store) Join(ctx context.Context) error {
	const backlog = 1 << 14
	p := &Peers{ID: secret.NewID(), store: s, engine: s.engine.(*postgresEngine), hearers: map[Topic][]func(string){}, outbox: make(chan string, backlog)}
	s.peers = p
	p.Every("renew the replica's lease", Beat, p.beat)
	p.Every("find the primary database", Lease, p.engine.findPrimary)
	p.Every("tidy the store", time.Minute, p.tidy)
	return p.beat(ctx)
}

// Peers returns nil unless this process is a replica.
func (s *Store) Peers() *Peers { return s.peers }

// Now is the hub's clock, in UTC. Replicas all go by the database's: each reads it at
// every beat, and counts on from there with a clock that cannot be set.
func (s *Store) Now() time.Time {
	p := s.peers
	if p == nil {
		return time.Now().UTC()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.told.Add(time.Since(p.read))
}

func (p *Peers) beat(ctx context.Context) error {
	var told time.Time
	asked := time.Now()
	err := p.store.query(ctx, into(&told), `INSERT INTO replicas VALUES (?, clock_timestamp() + ? * interval '1 ms')
		ON CONFLICT (id) DO UPDATE SET expires = excluded.expires RETURNING clock_timestamp()`, p.ID, Lease.Milliseconds())
	p.mu.Lock()
	defer p.mu.Unlock()
	p.beatErr = err
	if err != nil {
		p.since = time.Time{}
		return err
	}
	if p.since.IsZero() || time.Since(p.read) > Lease/2 {
		p.since = told.UTC()
	}
	p.told, p.read = told.UTC(), asked.Add(time.Since(asked)/2)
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

// InTouch returns since when this replica has reached the database without a break, or
// the present if it does not. Nobody is blamed for an absence before that. p may be nil.
func (p *Peers) InTouch() time.Time {
	if p == nil {
		return time.Time{}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if silence := time.Since(p.read); p.since.IsZero() || silence > Lease/2 {
		return p.told.Add(silence)
	}
	return p.since
}

// ExpiredReplicas returns the replicas whose lease has run out. One may yet come back.
func (p *Peers) ExpiredReplicas(ctx context.Context) ([]string, error) {
	return column[string](ctx, p.store, `SELECT id FROM replicas WHERE expires <= now()`)
}

// tidy drops what replicas have left behind.
func (p *Peers) tidy(ctx context.Context) error {
	return p.store.transact(ctx, func(ctx context.Context, tx transaction) error {
		err := tx.lock(ctx, "tidy")
		for _, statement := range []string{
			`WITH gone AS (DELETE FROM replicas WHERE expires < now() - interval '1 hour' RETURNING id)
				UPDATE links SET replica = '', version = DEFAULT, changed = DEFAULT WHERE replica IN (SELECT id FROM gone)`,
			`DELETE FROM links WHERE changed < now() - interval '1 hour' AND NOT EXISTS (SELECT FROM providers WHERE providers.id = provider)`,
			`DELETE FROM questions WHERE asked < now() - interval '1 minute'`,
		} {
			if err == nil {
				err = tx.exec(ctx, statement)
			}
		}
		return err
	})
}

type chore struct {
	what  string
	every time.Duration
	do    func(context.Context) error
	now   chan struct{}
}

// Every has Run call do at once, at every interval, and whenever there is news on one
// of the topics. It returns a function that asks for another call soon.
func (p *Peers) Every(what string, every time.Duration, do func(context.Context) error, topics ...Topic) (hurry func()) {
	c := chore{what, every, do, make(chan struct{}, 1)}
	p.chores = append(p.chores, c)
	hurry = func() {
		select {
		case c.now <- struct{}{}:
		default:
		}
	}
	for _, topic := range topics {
		p.Subscribe(topic, func(string) { hurry() })
	}
	return hurry
}

// Run carries the news and does the chores until ctx ends, and then gives up the lease.
// complain is told of each chore's failures, at most once a minute.
func (p *Peers) Run(ctx context.Context, complain func(error)) {
	p.Every("listen to the other replicas", Beat/4, p.listen)
	var running sync.WaitGroup
	running.Go(func() { p.send(ctx) })
	for _, c := range p.chores {
		running.Go(func() { c.repeat(ctx, complain) })
	}
	running.Wait()
	_ = p.store.change(ctx, `UPDATE replicas SET expires = now() WHERE id = ?`, p.ID) // or it runs out
}

func (c chore) repeat(ctx context.Context, complain func(error)) {
	ticker := time.NewTicker(c.every)
	defer ticker.Stop()
	var complained time.Time
	for ctx.Err() == nil {
		if err := c.do(ctx); err != nil && ctx.Err() == nil && time.Since(complained) > time.Minute {
			complained = time.Now()
			complain(fmt.Errorf("cannot %s: %w", c.what, err))
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-c.now:
		}
	}
}

// RevokedKeys returns those of some API keys that have been revoked.
func (p *Peers) RevokedKeys(ctx context.Context, ids []string) ([]string, error) {
	return column[string](ctx, p.store, `SELECT id FROM keys WHERE id = ANY(?) AND `+isRevoked, ids)
}

// DistrustedKeys returns those of some public keys that belong to a revoked provider, or to none.
func (p *Peers) DistrustedKeys(ctx context.Context, publicKeys []string) ([]string, error) {
	return column[string](ctx, p.store, `SELECT wanted FROM unnest(?::text[]) wanted LEFT JOIN providers ON public_key = wanted
		WHERE id IS NULL OR `+isRevoked, publicKeys)
}

// isRevoked finds the field without parsing the record. Inside a string, the quotes would be escaped.
const isRevoked = `strpos(record, '"revoked":"') > 0`

// BusyProviders returns the providers that have open work in their order.
func (p *Peers) BusyProviders(ctx context.Context) ([]string, error) {
	return column[string](ctx, p.store, `SELECT DISTINCT provider FROM work WHERE open = 1 AND seq > 0`)
}
