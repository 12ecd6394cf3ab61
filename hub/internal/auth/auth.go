// Package auth issues API keys, checks them, and ends what a key is doing when
// it is revoked or expires.
package auth

import (
	"context"
	"errors"
	"slices"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

// Keys is the hub's API keys.
type Keys struct {
	store    *store.Store
	cluster  cluster.Cluster
	now      func() time.Time
	sessions Sessions
}

// New returns the keys that s stores.
func New(s *store.Store, c cluster.Cluster, now func() time.Time) *Keys {
	k := &Keys{store: s, cluster: c, now: now}
	c.RegisterKeys(cluster.KeyHooks{
		InUse:   k.sessions.Credentials,
		Revoked: func(id string) { k.sessions.Cancel(id, errRevoked) },
	})
	return k
}

const keyRemedy = "Check key in client.toml, or SLUICE_KEY. An admin makes keys with `sluice key create`."

var (
	errNoKey = copywork.Errorf(copywork.Unauthenticated, "the request has no key").
			WithRemedy("Send the header Authorization: Bearer KEY.")
	errBadKey  = copywork.Errorf(copywork.Unauthenticated, "the hub does not know this key").WithRemedy(keyRemedy)
	errRevoked = copywork.Errorf(copywork.Unauthenticated, "the key has been revoked").WithRemedy(keyRemedy)
	errExpired = copywork.Errorf(copywork.Unauthenticated, "the key has expired").WithRemedy(keyRemedy)
)

// Grant is a key's permission to act for the length of one request.
type Grant struct {
	Key Key
	// Context ends when the key is revoked or expires.
	Context context.Context
	// End must be called when the request is over.
	End func()
}

// Authenticate checks a presented key.
func (k *Keys) Authenticate(ctx context.Context, token secret.Token) (Grant, error) {
	if token == "" {
		return Grant{}, errNoKey
	}
	return k.grant(ctx, token.ID(secret.Key), func(key store.Key) bool { return key.Hash.Matches(token) })
}

// OnBehalfOf returns a grant for the key that issued a ticket. The key's secret was checked at that time.
func (k *Keys) OnBehalfOf(ctx context.Context, id string) (Grant, error) {
	return k.grant(ctx, id, func(store.Key) bool { return true })
}

func (k *Keys) grant(ctx context.Context, id string, proven func(store.Key) bool) (Grant, error) {
	ctx, end := k.sessions.Begin(ctx, id)
	key, err := k.store.Keys().Get(ctx, id)
	switch now := k.now(); {
	case errors.Is(err, store.ErrNotFound), err == nil && !proven(key):
		err = errBadKey
	case err != nil:
	case !key.Revoked.IsZero():
		err = errRevoked
	case !key.Live(now):
		err = errExpired
	case key.Expires.IsZero():
		return Grant{Key{key}, ctx, end}, nil
	default:
		ctx, cancel := context.WithTimeoutCause(ctx, key.Expires.Sub(now), errExpired)
		return Grant{Key{key}, ctx, func() {
			cancel()
			end()
		}}, nil
	}
	end()
	return Grant{}, err
}

// Operator stands for someone with access to the hub's disk, who may make any key.
var Operator = Key{store.Key{Allow: []string{string(wire.Admin)}}}

// Create makes a key. The new key cannot reach more sandboxes than its maker, or expire later.
func (k *Keys) Create(ctx context.Context, maker Key, req wire.KeyRequest, idempotency string) (wire.Key, error) {
	now := k.now()
	key, err := newKey(maker, req, now)
	if err != nil {
		return wire.Key{}, err
	}
	// An admin with a glob can only pass that glob on, and must not learn the names of pools.
	if maker.IsFleetAdmin() {
		pools, err := k.store.Pools(ctx)
		if err != nil {
			return wire.Key{}, err
		}
		if err := checkNoPoolByWildcard(Key{key}, pools); err != nil {
			return wire.Key{}, err
		}
	}
	idempotencyKey, err := store.NewIdempotencyKey(maker.ID, idempotency, now, struct{ Key wire.KeyRequest }{req})
	if err != nil {
		return wire.Key{}, err
	}
	key, token, err := k.store.Keys().Issue(ctx, key, idempotencyKey)
	if err != nil {
		return wire.Key{}, err
	}
	out := Key{key}.Describe()
	out.Secret = token.Reveal()
	return out, nil
}

func newKey(maker Key, req wire.KeyRequest, now time.Time) (store.Key, error) {
	const maxName = 200
	key := store.Key{
		Credential: store.Credential{Created: now, Expires: maker.Expires},
		Name:       req.Name,
		Sandbox:    req.Sandbox,
	}
	known := []wire.Permission{wire.Read, wire.Write, wire.Exec, wire.Admin}
	for _, p := range known {
		if slices.Contains(req.Allow, p) {
			key.Allow = append(key.Allow, string(p))
		}
	}
	if end := now.Add(time.Duration(req.TTL)); req.TTL > 0 && maker.Live(end) {
		key.Expires = end
	}
	switch {
	case len(req.Allow) == 0 || slices.ContainsFunc(req.Allow,
		func(p wire.Permission) bool { return !slices.Contains(known, p) }):
		return key, copywork.Errorf(copywork.InvalidRequest, "allow takes one or more of read, write, exec and admin, not %q",
			req.Allow)
	case len(req.Name) > maxName:
		return key, copywork.Errorf(copywork.InvalidRequest, "the name is longer than the limit of %d bytes", maxName)
	case !maker.IsFleetAdmin() && req.Sandbox != maker.Sandbox:
		return key, copywork.Errorf(copywork.Forbidden, "this key can make keys only for its own sandboxes, %s",
			maker.Sandbox).
			WithRemedy("Give the same glob.")
	}
	return key, checkGlob(req.Sandbox)
}

// List returns up to limit keys whose ids sort after the given one.
func (k *Keys) List(ctx context.Context, after string, limit int) ([]wire.Key, error) {
	keys, err := k.store.Keys().List(ctx, after, limit)
	out := make([]wire.Key, len(keys))
	for i, key := range keys {
		out[i] = Key{key}.Describe()
	}
	return out, err
}

// Revoke ends a key and every request that is running under it.
func (k *Keys) Revoke(ctx context.Context, id string) (wire.Key, error) {
	key, err := k.store.Keys().Revoke(ctx, id, k.now())
	if errors.Is(err, store.ErrNotFound) {
		err = copywork.Errorf(copywork.NotFound, "there is no key with this id").WithRemedy("`sluice key ls` lists the ids.")
	}
	if err != nil {
		return wire.Key{}, err
	}
	k.sessions.Cancel(id, errRevoked)
	k.cluster.Publish(store.Revoked, "")
	return Key{key}.Describe(), nil
}
