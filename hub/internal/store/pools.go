package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
)

// AddPool gives a name to a pool for good, unless a provider has it. The pool may exist already.
func (s *Store) AddPool(ctx context.Context, name string) error {
	return s.transact(ctx, func(ctx context.Context, tx transaction) error {
		if err := lockNames(ctx, tx); err != nil {
			return err
		}
		if _, err := one[Provider](ctx, tx, selectProvider, name); !errors.Is(err, ErrNotFound) {
			return cmp.Or(err, ErrNameTaken)
		}
		return tx.exec(ctx, `INSERT INTO pools (id) VALUES (?) ON CONFLICT (id) DO NOTHING`, name)
	})
}

// IsPool reports whether a pool has this name.
func (s *Store) IsPool(ctx context.Context, name string) (bool, error) { return isPool(ctx, s, name) }

func isPool(ctx context.Context, q querier, name string) (bool, error) {
	found, err := column[string](ctx, q, `SELECT id FROM pools WHERE id = ?`, name)
	return len(found) > 0, err
}

// Pools returns the names of all pools.
func (s *Store) Pools(ctx context.Context) ([]string, error) {
	return column[string](ctx, s, `SELECT id FROM pools ORDER BY id`)
}

// PoolsByProvider returns the pool of each provider that is in one.
func (s *Store) PoolsByProvider(ctx context.Context) (map[string]string, error) {
	pools := map[string]string{}
	return pools, s.query(ctx, func(rows *sql.Rows) error {
		var provider, pool string
		err := rows.Scan(&provider, &pool)
		pools[provider] = pool
		return err
	}, `SELECT id, pool FROM providers WHERE pool > ''`)
}

// ProvidersByPool returns up to limit providers in order of pool and name, starting after the given pair. Those that
// are in no pool come first.
func (s *Store) ProvidersByPool(ctx context.Context, afterPool, afterName string, limit int) ([]Provider, error) {
	isSmall := func(page []Provider) bool { return len(page) <= 2 }
	key := cacheKey{"providers by pool", afterPool + " " + afterName, int64(limit)}
	return cached(s, key, isSmall, func() ([]Provider, error) {
		const query = `SELECT record FROM providers WHERE (pool, id) > (?, ?) ORDER BY pool, id`
		return all[Provider](ctx, s, query+limitClause, afterPool, afterName, limit)
	})
}
