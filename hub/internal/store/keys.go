package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/internal/secret"
)

// Key is an API key.
type Key struct {
	Credential
	Name  string   `json:"name,omitempty"`
	Allow []string `json:"allow"`
	// Sandbox and Sandboxes hold the key's globs. Use [Key.Globs] and [Key.Limit].
	Sandbox   string   `json:"sandbox,omitempty"`
	Sandboxes []string `json:"sandboxes,omitempty"`
	// Paths, unless it is empty, confines the key to these paths and what lies below them.
	Paths []copywork.Path `json:"paths,omitempty"`
	// RateLimit is in requests a second, and Quota in bytes. Each is 0 if the key has none of its own.
	RateLimit float64 `json:"rate_limit,omitempty"`
	Quota     int64   `json:"quota,omitempty"`

	// Creator is the id of the key that made this one, if any did.
	Creator string `json:"creator,omitempty"`
	// Observes, if set, is the id of the limited admin to whose family the permission observe is confined.
	Observes string `json:"observes,omitempty"`
	// Subject is set if the key was given for an OIDC token. It names the token's subject and its issuer.
	Subject string `json:"subject,omitempty"`

	// Rotated is when the key last got a new secret. The secret before that is accepted until PreviousExpires.
	Rotated         time.Time   `json:"rotated,omitzero"`
	PreviousHash    secret.Hash `json:"previous_hash,omitempty"`
	PreviousExpires time.Time   `json:"previous_expires,omitzero"`

	// Used is when the key was last used. Only [Store.KeysAfter] sets it.
	Used time.Time `json:"-"`
}

// matchesNothing is a glob that no sandbox's name matches.
const matchesNothing = "!"

// Limit confines the key to some sandboxes and paths. An earlier hub knows only one glob, in the field Sandbox. If it
// could not enforce the limits, it finds a glob there that lets the key reach nothing.
func (k *Key) Limit(globs []string, paths []copywork.Path) {
	k.Paths = paths
	switch {
	case len(globs) > 1 || len(paths) > 0:
		k.Sandbox = matchesNothing
		k.Sandboxes = globs
	case len(globs) == 1:
		k.Sandbox = globs[0]
	}
}

// Globs returns the globs that the key is limited to, or nil if it reaches all sandboxes.
func (k Key) Globs() []string {
	if k.Sandbox == "" || len(k.Sandboxes)+len(k.Paths) > 0 {
		return k.Sandboxes
	}
	return []string{k.Sandbox}
}

// ErrCreatorRevoked says that a key was revoked while it was making another.
var ErrCreatorRevoked = errors.New("the key's creator has been revoked")

// errRotatedSince refuses the repeat of a request whose new secret would end the secret of a later rotation.
var errRotatedSince = copywork.Errorf(copywork.Conflict, "the key has been rotated since this request was first made").
	WithRemedy("Use the secret of the latest rotation, or rotate the key again with a new idempotency key.")

func (k *Key) issued(ctx context.Context, tx transaction) error {
	if !k.Rotated.IsZero() {
		return errRotatedSince
	}
	if k.Creator != "" {
		// This locks the creator's row, so a revocation either comes first or sees the new key.
		creator, err := one[Key](ctx, tx, `SELECT record FROM keys WHERE id = ?`+tx.forUpdate(), k.Creator)
		if err != nil {
			return err
		}
		if !creator.Revoked.IsZero() {
			return ErrCreatorRevoked
		}
	}
	var disposable int64
	if k.Subject != "" {
		// For a day, a caller can still be told that its key has expired.
		disposable = k.Expires.Add(24 * time.Hour).UnixMilli()
	}
	return tx.exec(ctx, `UPDATE keys SET creator = ?, subject = ?, disposable = ? WHERE id = ?`,
		k.Creator, k.Subject, disposable, k.ID)
}

// KeysAfter returns up to limit of the given keys whose ids sort after the given one.
func (s *Store) KeysAfter(ctx context.Context, which Owners, after string, limit int) (keys []Key, err error) {
	where := conditions{}.and(`id > ?`, after).ownedBy(`id`, which)
	err = s.query(ctx, func(rows *sql.Rows) error {
		var record sql.RawBytes
		var used int64
		if err := rows.Scan(&record, &used); err != nil {
			return err
		}
		var key Key
		if used > 0 {
			key.Used = time.UnixMilli(used).UTC()
		}
		err := json.Unmarshal(record, &key)
		keys = append(keys, key)
		return err
	}, `SELECT record, used FROM keys`+where.String()+` ORDER BY id`+limitClause, append(where.args, limit)...)
	return keys, err
}

// Family returns the id of a key, and the ids of its descendants.
func (s *Store) Family(ctx context.Context, id string) ([]string, error) {
	return column[string](ctx, s, selectFamily, id)
}

// IsDescendant reports whether ancestor has made a key, directly or through other keys.
func (s *Store) IsDescendant(ctx context.Context, id, ancestor string) (bool, error) {
	found, err := column[string](ctx, s, `WITH RECURSIVE makers (id) AS (
		SELECT creator FROM keys WHERE id = ? UNION ALL SELECT creator FROM keys JOIN makers ON keys.id = makers.id
	) SELECT id FROM makers WHERE id = ? LIMIT 1`, id, ancestor)
	return len(found) > 0, err
}

// RevokeKeys marks the given keys as revoked, and returns them, with which.Key first. It stores the audit record that
// describe returns for each that was not revoked already.
func (s *Store) RevokeKeys(
	ctx context.Context, which Owners, now time.Time, describe func(id string) *audit.Record,
) (keys []Key, err error) {
	err = s.transact(ctx, func(ctx context.Context, tx transaction) error {
		// Each key is locked before the keys that it has made are looked up, so none can be added unseen.
		for ids := []string{which.Key}; len(ids) > 0; ids = ids[1:] {
			key, err := s.Keys().revoke(ctx, tx, ids[0], now, describe(ids[0]))
			if err != nil {
				return err
			}
			keys = append(keys, key)
			// Only an admin key can have made others.
			if !which.Descendants || !slices.Contains(key.Allow, "admin") {
				continue
			}
			made, err := column[string](ctx, tx, `SELECT id FROM keys WHERE creator = ? ORDER BY id`, key.ID)
			if err != nil {
				return err
			}
			ids = append(ids, made...)
		}
		return nil
	})
	return keys, err
}

// Rotation gives a key a new secret.
type Rotation struct {
	ID string
	// At is the time of the rotation. The key's current secret is accepted until GraceEnds.
	At, GraceEnds time.Time
	Record        *audit.Record
}

// RotateKey returns the key and its new secret. If the idempotency key was used before, it only replaces the secret
// that the earlier call has minted.
func (s *Store) RotateKey(
	ctx context.Context, r Rotation, idempotency IdempotencyKey,
) (key Key, token secret.Token, err error) {
	err = s.transact(ctx, func(ctx context.Context, tx transaction) error {
		name := func(at time.Time) string { return r.ID + " " + at.UTC().Format(time.RFC3339Nano) }
		earlier, err := idempotency.register(ctx, tx, name(r.At))
		if err != nil {
			return err
		}
		if key, err = s.Keys().get(ctx, tx, r.ID); err != nil {
			return err
		}
		if earlier == "" {
			key.Rotated = r.At
			key.PreviousHash = key.Hash
			key.PreviousExpires = r.GraceEnds
		} else if earlier != name(key.Rotated) {
			return errRotatedSince
		}
		token = secret.Mint(secret.Key, key.ID)
		key.Hash = token.Hash()
		if err := s.Keys().put(ctx, tx, key); err != nil {
			return err
		}
		return tx.audit(ctx, r.Record)
	})
	return key, token, err
}

// RecordKeyUses notes when some keys were last used.
func (s *Store) RecordKeyUses(ctx context.Context, used map[string]time.Time) error {
	return s.transactOnWork(ctx, func(ctx context.Context, tx transaction) error {
		// Sorting makes replicas lock rows in the same order, so that they cannot deadlock.
		for _, id := range slices.Sorted(maps.Keys(used)) {
			err := tx.exec(ctx, `UPDATE keys SET used = ?1 WHERE id = ?2 AND used < ?1`, used[id].UnixMilli(), id)
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// ForgetExchangedKeys deletes the keys that were given for OIDC tokens, once they are long expired and have no work left.
func (s *Store) ForgetExchangedKeys(ctx context.Context, now time.Time) error {
	return s.change(ctx, `DELETE FROM keys WHERE disposable > 0 AND disposable <= ?
		AND NOT EXISTS (SELECT 1 FROM work WHERE key_id = keys.id)`, now.UnixMilli())
}
