package store

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/work"
)

// Provider is an enrolled host.
type Provider struct {
	Name string `json:"name"`
	// PublicKey is the SHA-256 of its key, in hex. The key is its identity.
	PublicKey string    `json:"public_key"`
	Enrolled  time.Time `json:"enrolled"`
	// Token is the id of the join token that it used.
	Token     string `json:"token,omitempty"`
	Ephemeral bool   `json:"ephemeral,omitempty"`
	// Certified is when its latest certificate was issued, and Expires is when that certificate expires.
	Certified time.Time `json:"certified"`
	Expires   time.Time `json:"expires,omitzero"`
	Seen      time.Time `json:"seen,omitzero"`
	Version   string    `json:"version,omitempty"`
	Address   string    `json:"address,omitempty"`
	// Drained is when the provider stopped being given work, and Revoked is when it stopped being trusted.
	Drained time.Time `json:"drained,omitzero"`
	Revoked time.Time `json:"revoked,omitzero"`
	// Cordoned is when the provider stopped being given changes and commands.
	Cordoned time.Time `json:"cordoned,omitzero"`
	// Held says that the provider came back with a backup, and may not link until an operator has admitted it.
	Held bool `json:"held,omitempty"`
	// Removing says that it was revoked in order to be removed, which happens once its work has ended.
	Removing bool `json:"removing,omitempty"`
	// Clashed is when a second host last connected with the same key, from ClashAddress.
	Clashed      time.Time `json:"clashed,omitzero"`
	ClashAddress string    `json:"clash_address,omitempty"`
	// Pool is the pool that it is in, if any. PoolWarning says why the hints may lack some of its sandboxes.
	Pool        string `json:"pool,omitempty"`
	PoolWarning string `json:"pool_warning,omitempty"`
}

// Providers and pools share one namespace. These errors say which of the two has a name already.
var (
	ErrNameTaken  = errors.New("a provider has the name")
	ErrNameOfPool = errors.New("a pool has the name")
)

// lockNames must be held by a transaction that gives a name to a provider or a pool.
func lockNames(ctx context.Context, tx transaction) error { return tx.lock(ctx, "enrollment") }

// Enroll adds a provider and counts one use of a join token, if checkToken accepts the stored token. If the provider's
// key has enrolled in the meantime, Enroll returns that provider and does not use the token. If the token replaces a
// provider, the new provider takes that name, and also that pool unless the token names one.
func (s *Store) Enroll(
	ctx context.Context,
	p Provider,
	tokenID string,
	checkToken func(Token) error,
) (Provider, error) {
	err := s.transact(ctx, func(ctx context.Context, tx transaction) error {
		if err := lockNames(ctx, tx); err != nil {
			return err
		}
		known, err := one[Provider](ctx, tx, selectProviderByKey+tx.forUpdate(), p.PublicKey)
		if !errors.Is(err, ErrNotFound) {
			p = known
			return err
		}
		token, err := s.Tokens().get(ctx, tx, tokenID)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		if err := checkToken(token); err != nil {
			return err
		}
		p.Name = cmp.Or(token.Replace, p.Name)
		p.Token = token.ID
		p.Ephemeral = token.Ephemeral
		replaced, err := one[Provider](ctx, tx, selectProvider+tx.forUpdate(), p.Name)
		switch {
		case err == nil && token.Replace == "":
			return ErrNameTaken
		case err != nil && !errors.Is(err, ErrNotFound):
			return err
		}
		p.Pool = cmp.Or(token.Pool, replaced.Pool)
		if taken, err := isPool(ctx, tx, p.Name); err != nil || taken {
			return cmp.Or(err, ErrNameOfPool)
		}
		if err := tx.exec(ctx, `DELETE FROM hints WHERE provider = ?`, p.Name); err != nil {
			return err
		}
		err = tx.audit(ctx, audit.OfProvider(ctx, audit.EventProviderEnrolled, p.Name,
			zap.String("token", p.Token),
			audit.Text("pool", p.Pool),
			zap.Bool("replaced", replaced.PublicKey != ""),
			zap.String("public_key", p.PublicKey)))
		if err != nil {
			return err
		}
		token.Used++
		if err := s.Tokens().put(ctx, tx, token); err != nil {
			return err
		}
		return put(ctx, tx, p, `INSERT INTO providers (record, id, public_key, pool) VALUES (?, ?, ?, ?) ON CONFLICT (id)
			DO UPDATE SET record = excluded.record, public_key = excluded.public_key, pool = excluded.pool`,
			p.Name, p.PublicKey, p.Pool)
	})
	return p, err
}

const (
	selectProvider      = `SELECT record FROM providers WHERE id = ?`
	selectProviderByKey = `SELECT record FROM providers WHERE public_key = ?`
)

// Provider returns the provider of this name.
func (s *Store) Provider(ctx context.Context, name string) (Provider, error) {
	return cached(s, cacheKey{query: "provider", subject: name}, nil, func() (Provider, error) {
		return one[Provider](ctx, s, selectProvider, name)
	})
}

// ProviderByKey returns the provider that has this public key.
func (s *Store) ProviderByKey(ctx context.Context, publicKey string) (Provider, error) {
	return cached(s, cacheKey{query: "provider by key", subject: publicKey}, nil, func() (Provider, error) {
		return one[Provider](ctx, s, selectProviderByKey, publicKey)
	})
}

// Providers returns up to limit providers whose names sort after the given one.
func (s *Store) Providers(ctx context.Context, after string, limit int) ([]Provider, error) {
	isSmall := func(page []Provider) bool { return len(page) <= 2 }
	return cached(s, cacheKey{"providers", after, int64(limit)}, isSmall, func() ([]Provider, error) {
		return all[Provider](ctx, s, `SELECT record FROM providers WHERE id > ? ORDER BY id`+limitClause, after, limit)
	})
}

// ChangeProvider edits a provider's record and stores the given audit records, unless edit fails.
func (s *Store) ChangeProvider(
	ctx context.Context, name string, edit func(*Provider) error, records ...*audit.Record,
) (p Provider, err error) {
	err = s.transact(ctx, func(ctx context.Context, tx transaction) (err error) {
		if p, err = one[Provider](ctx, tx, selectProvider+tx.forUpdate(), name); err != nil {
			return err
		}
		if err := edit(&p); err != nil {
			return err
		}
		if err := tx.audit(ctx, records...); err != nil {
			return err
		}
		return put(ctx, tx, p, `UPDATE providers SET record = ?, pool = ? WHERE id = ?`, p.Pool, name)
	})
	return p, err
}

// HoldProviders marks every provider that is not revoked as held, and returns how many those are.
func (s *Store) HoldProviders(ctx context.Context) (held int, err error) {
	err = s.transact(ctx, func(ctx context.Context, tx transaction) error {
		providers, err := all[Provider](ctx, tx, `SELECT record FROM providers`+tx.forUpdate())
		if err != nil {
			return err
		}
		for _, p := range slices.DeleteFunc(providers, func(p Provider) bool { return !p.Revoked.IsZero() }) {
			p.Held = true
			if err := put(ctx, tx, p, `UPDATE providers SET record = ? WHERE id = ?`, p.Name); err != nil {
				return err
			}
			held++
		}
		return nil
	})
	return held, err
}

// RemoveProvider forgets the provider that has this public key, and frees its name.
func (s *Store) RemoveProvider(ctx context.Context, publicKey string) error {
	return s.transact(ctx, func(ctx context.Context, tx transaction) error {
		p, err := one[Provider](ctx, tx, selectProviderByKey+tx.forUpdate(), publicKey)
		if errors.Is(err, ErrNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := tx.exec(ctx, `DELETE FROM hints WHERE provider = ?`, p.Name); err != nil {
			return err
		}
		return tx.exec(ctx, `DELETE FROM providers WHERE id = ?`, p.Name)
	})
}

// UnfinishedBans returns the revoked providers that are still to be removed, or still have open work.
func (s *Store) UnfinishedBans(ctx context.Context) ([]Provider, error) {
	var unfinished []Provider
	err := s.query(ctx, func(rows *sql.Rows) error {
		var record sql.RawBytes
		var hasOpenWork bool
		if err := rows.Scan(&record, &hasOpenWork); err != nil {
			return err
		}
		var p Provider
		if err := json.Unmarshal(record, &p); err != nil {
			return err
		}
		if !p.Revoked.IsZero() && (p.Removing || hasOpenWork) {
			unfinished = append(unfinished, p)
		}
		return nil
	}, `SELECT record, EXISTS (SELECT 1 FROM work WHERE open = 1 AND provider = providers.id) FROM providers`)
	return unfinished, err
}

// OpenWorkOf returns, in order of id, a provider's work that has not ended.
func (s *Store) OpenWorkOf(ctx context.Context, provider, after string, limit int) ([]work.Work, error) {
	return s.works(ctx, s, `SELECT record FROM work WHERE open = 1 AND provider = ? AND id > ? ORDER BY id`+limitClause,
		provider, after, limit)
}

// QueueDepths counts the open, enqueued work of the providers from first to last.
func (s *Store) QueueDepths(ctx context.Context, first, last string) (map[string]int, error) {
	depths := map[string]int{}
	return depths, s.query(ctx, func(rows *sql.Rows) error {
		var provider string
		var depth int
		err := rows.Scan(&provider, &depth)
		depths[provider] = depth
		return err
	}, `SELECT provider, count(*) FROM work
		WHERE open = 1 AND provider BETWEEN ? AND ? AND seq > 0 GROUP BY provider`, first, last)
}
