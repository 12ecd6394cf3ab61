package auth

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

// errNoSuchKey is also the error for a key that the caller does not manage.
var errNoSuchKey = copywork.Errorf(copywork.NotFound, "there is no key with this id").
	WithRemedy("`sluice key ls` lists the ids.")

// List returns up to limit of the keys that an admin manages, whose ids sort after the given one.
func (k *Keys) List(ctx context.Context, admin Key, after string, limit int) ([]wire.Key, error) {
	_ = k.StoreUses(ctx) // A store that takes no writes can still list what it has.
	keys, err := k.store.KeysAfter(ctx, admin.Managed(), after, limit)
	out := make([]wire.Key, len(keys))
	for i, key := range keys {
		out[i] = Key{key}.Describe()
	}
	return out, err
}

// NameOf returns a key's name, or "" if the key has none or has been forgotten.
func (k *Keys) NameOf(ctx context.Context, id string) (string, error) {
	key, err := k.store.Keys().Get(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return "", nil
	}
	return key.Name, err
}

// CheckFilter refuses a filter by key that cannot be an id, so that a key's name is not taken for a key that has done
// nothing. The error does not quote the text, which may be a secret.
func (k *Keys) CheckFilter(ctx context.Context, id string) error {
	if id == "" || len(id) == secret.IDLength {
		return nil
	}
	_, err := k.store.Keys().Get(ctx, id) // A key that came with a bootstrap can have any id.
	if errors.Is(err, store.ErrNotFound) {
		return copywork.Errorf(copywork.InvalidRequest, "the filter takes a key's id, not its name or its secret").
			WithRemedy("`sluice key ls` lists the ids.")
	}
	return err
}

func (k *Keys) checkManages(ctx context.Context, admin Key, id string) error {
	manages, err := k.Manages(ctx, admin, id)
	if err == nil && !manages {
		return errNoSuchKey
	}
	return err
}

// Revoke ends a key that an admin manages, and every request that is running under it. With descendants, it does the
// same to the keys that were made from it.
func (k *Keys) Revoke(ctx context.Context, admin Key, id string, descendants bool) (wire.Key, error) {
	if err := k.checkManages(ctx, admin, id); err != nil {
		return wire.Key{}, err
	}
	describe := func(id string) *audit.Record { return audit.New(ctx, audit.EventKeyRevoked, zap.String("id", id)) }
	keys, err := k.store.RevokeKeys(ctx, store.Owners{Key: id, Descendants: descendants}, k.now(), describe)
	if errors.Is(err, store.ErrNotFound) {
		err = errNoSuchKey
	}
	if err != nil {
		return wire.Key{}, err
	}
	_ = k.endInvalidRequests(func([]string) ([]store.Key, error) { return keys, nil })
	k.cluster.Publish(store.Revoked, "")
	out := Key{keys[0]}.Describe()
	for _, descendant := range keys[1:] {
		out.AlsoRevoked = append(out.AlsoRevoked, descendant.ID)
	}
	return out, nil
}

// Rotate gives a key a new secret, and accepts the old one for the length of grace. The key keeps its id, and with it
// its work, bundles, tickets and idempotency keys. The new secret lets an admin act as that key, so the key must be one
// that the admin manages and could have made.
func (k *Keys) Rotate(
	ctx context.Context,
	admin Key,
	id string,
	grace time.Duration,
	idempotency string,
) (wire.Key, error) {
	if err := k.checkMayRotate(ctx, admin, id); err != nil {
		return wire.Key{}, err
	}
	// An earlier replica would refuse the old secret at once.
	if err := k.cluster.CheckFormat(ctx, store.FormatTeams, "rotating a key"); err != nil {
		return wire.Key{}, err
	}
	now := k.now()
	idempotencyKey, err := store.NewIdempotencyKey(admin.ID, idempotency, now, struct {
		Rotate string
		Grace  time.Duration
	}{id, grace})
	if err != nil {
		return wire.Key{}, err
	}
	key, token, err := k.store.RotateKey(ctx, store.Rotation{
		ID:        id,
		At:        now,
		GraceEnds: now.Add(grace),
		Record:    audit.New(ctx, audit.EventKeyRotated, zap.String("id", id), zap.Duration("grace", grace)),
	}, idempotencyKey)
	if err != nil {
		return wire.Key{}, err
	}
	k.cluster.Publish(store.Revoked, "")
	review := func() {
		// If the store fails just now, the old secret's running requests go on. New ones are refused all the same.
		_ = k.endInvalidRequests(func([]string) ([]store.Key, error) {
			current, err := k.store.Keys().Get(context.WithoutCancel(ctx), id)
			return []store.Key{current}, err
		})
	}
	review()
	time.AfterFunc(grace, review)
	return Key{key}.describeWith(token), nil
}

func (k *Keys) checkMayRotate(ctx context.Context, admin Key, id string) error {
	if err := k.checkManages(ctx, admin, id); err != nil {
		return err
	}
	key, err := k.store.Keys().Get(ctx, id)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return errNoSuchKey
	case err != nil:
		return err
	case !key.Live(k.now()):
		return copywork.Errorf(copywork.Conflict, "the key %s has expired or been revoked, so it cannot be rotated", id).
			WithRemedy("Make a new one with `sluice key create`.")
	}
	return k.checkNarrower(ctx, admin, Key{key})
}
