package store

import (
	"context"
	"time"

	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/internal/secret"
)

// Credential is what API keys and join tokens have in common.
type Credential struct {
	ID      string      `json:"id"`
	Hash    secret.Hash `json:"hash"`
	Created time.Time   `json:"created"`
	Expires time.Time   `json:"expires,omitzero"`
	Revoked time.Time   `json:"revoked,omitzero"`
}

// Live reports whether the credential is neither revoked nor expired.
func (c Credential) Live(now time.Time) bool {
	return c.Revoked.IsZero() && (c.Expires.IsZero() || now.Before(c.Expires))
}

func (c *Credential) credential() *Credential { return c }

// Token is a join token.
type Token struct {
	Credential
	Uses int `json:"uses"`
	Used int `json:"used"`
	// Replace names the provider that a host replaces when it enrolls with this token.
	Replace   string `json:"replace,omitempty"`
	Ephemeral bool   `json:"ephemeral,omitempty"`
	// Pool is the pool that its hosts join.
	Pool string `json:"pool,omitempty"`
}

func (*Token) issued(context.Context, transaction) error { return nil }

type credentialed[T any] interface {
	*T
	credential() *Credential
	// issued completes the transaction that has stored a new credential.
	issued(context.Context, transaction) error
}

// Credentials is the table of keys, or of join tokens.
type Credentials[T any, P credentialed[T]] struct {
	store *Store
	table string
	kind  secret.Kind
}

// Keys returns the table of API keys.
func (s *Store) Keys() Credentials[Key, *Key] { return Credentials[Key, *Key]{s, "keys", secret.Key} }

// Tokens returns the table of join tokens.
func (s *Store) Tokens() Credentials[Token, *Token] {
	return Credentials[Token, *Token]{s, "tokens", secret.Join}
}

// Issue stores record under a new id, together with the audit record that describe returns, and mints its secret. If
// the idempotency key was used before, Issue gives the earlier record a new secret instead, which invalidates the old.
func (c Credentials[T, P]) Issue(
	ctx context.Context, record T, idempotency IdempotencyKey, describe func(T) *audit.Record,
) (T, secret.Token, error) {
	var token secret.Token
	base := P(&record).credential()
	base.ID = secret.NewID()
	err := c.store.transact(ctx, func(ctx context.Context, tx transaction) error {
		earlier, err := idempotency.register(ctx, tx, base.ID)
		if err == nil && earlier != "" {
			record, err = c.get(ctx, tx, earlier)
		} else if err == nil {
			err = c.store.checkFloor(ctx, tx)
		}
		if err != nil {
			return err
		}
		token = secret.Mint(c.kind, base.ID)
		base.Hash = token.Hash()
		if err := c.put(ctx, tx, record); err != nil {
			return err
		}
		if err := P(&record).issued(ctx, tx); err != nil {
			return err
		}
		return tx.audit(ctx, describe(record))
	})
	return record, token, err
}

// Adopt stores record for a secret that was minted elsewhere, unless a record has that secret's id already. It returns
// the record that is stored, so a credential that has been revoked stays revoked.
func (c Credentials[T, P]) Adopt(ctx context.Context, record T, token secret.Token) (stored T, err error) {
	base := P(&record).credential()
	base.ID = token.ID(c.kind)
	base.Hash = token.Hash()
	err = c.store.transact(ctx, func(ctx context.Context, tx transaction) (err error) {
		const insert = ` (record, id) VALUES (?, ?) ON CONFLICT (id) DO NOTHING`
		if err := put(ctx, tx, record, `INSERT INTO `+c.table+insert, base.ID); err != nil {
			return err
		}
		stored, err = c.get(ctx, tx, base.ID)
		return err
	})
	return stored, err
}

// Get returns the record with this id.
func (c Credentials[T, P]) Get(ctx context.Context, id string) (T, error) {
	return cached(
		c.store,
		cacheKey{query: c.table, subject: id},
		nil,
		func() (T, error) { return c.get(ctx, c.store, id) },
	)
}

// TokensAfter returns up to limit join tokens whose ids sort after the given one.
func (s *Store) TokensAfter(ctx context.Context, after string, limit int) ([]Token, error) {
	return all[Token](ctx, s, `SELECT record FROM tokens WHERE id > ? ORDER BY id`+limitClause, after, limit)
}

// RevokeToken marks a join token as revoked, unless it is already.
func (s *Store) RevokeToken(ctx context.Context, id string, now time.Time, record *audit.Record) (t Token, err error) {
	err = s.transact(ctx, func(ctx context.Context, tx transaction) (err error) {
		t, err = s.Tokens().revoke(ctx, tx, id, now, record)
		return err
	})
	return t, err
}

// revoke changes and records nothing if the credential is revoked already.
func (c Credentials[T, P]) revoke(
	ctx context.Context, tx transaction, id string, now time.Time, record *audit.Record,
) (T, error) {
	found, err := c.get(ctx, tx, id)
	base := P(&found).credential()
	if err != nil || !base.Revoked.IsZero() {
		return found, err
	}
	base.Revoked = now
	if err := c.put(ctx, tx, found); err != nil {
		return found, err
	}
	return found, tx.audit(ctx, record)
}

func (c Credentials[T, P]) get(ctx context.Context, q querier, id string) (T, error) {
	return one[T](ctx, q, `SELECT record FROM `+c.table+` WHERE id = ?`+q.forUpdate(), id)
}

func (c Credentials[T, P]) put(ctx context.Context, tx transaction, record T) error {
	return put(ctx, tx, record, `INSERT INTO `+c.table+` (record, id) VALUES (?, ?)
		ON CONFLICT (id) DO UPDATE SET record = excluded.record`, P(&record).credential().ID)
}
