// Package auth issues API keys, checks them, and ends what a key is doing when it is revoked or expires.
//
// auth.go checks a key, and key.go and glob.go say what it may do. create.go makes keys, and manage.go lists, rotates
// and revokes them. view.go says whose work and audit records a key sees, and ratelimit.go how often it may ask.
package auth

import (
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/secret"
)

// Keys is the hub's API keys.
type Keys struct {
	store   *store.Store
	cluster cluster.Cluster
	now     func() time.Time
	policy  func() Policy
	// sessions holds the running requests. See credentialOf.
	sessions Sessions
	uses     uses
	// requests applies each account's rate limit, and logins bounds how fast a subject gets keys.
	requests, logins limiters
}

// Policy has the hub's settings for new keys.
type Policy struct {
	// MaxTTL is the longest life that a key may be given, or 0 for no limit.
	MaxTTL time.Duration
	// Quota is the hub's quota for a key that has none of its own.
	Quota int64
}

// New returns the keys that s stores. policy returns the settings that are in force.
func New(s *store.Store, c cluster.Cluster, now func() time.Time, policy func() Policy) *Keys {
	k := &Keys{store: s, cluster: c, now: now, policy: policy}
	c.RegisterKeys(cluster.KeyHooks{Review: k.endInvalidRequests})
	return k
}

// Run stores when each key was last used, and forgets what has expired, until ctx ends. It passes failures to onError,
// at most once a minute.
func (k *Keys) Run(ctx context.Context, onError func(error)) {
	report := rate.Sometimes{Interval: time.Minute}
	tidied := time.Now()
	for backoff.Sleep(ctx, time.Second) == nil {
		err := k.StoreUses(ctx)
		if time.Since(tidied) > time.Minute {
			tidied = time.Now()
			k.uses.forgetOld(k.now())
			k.requests.forgetIdle()
			k.logins.forgetIdle()
			err = errors.Join(err, k.store.ForgetExchangedKeys(ctx, k.now()))
		}
		if err != nil {
			report.Do(func() { onError(err) })
		}
	}
}

const keyRemedy = "Check key in client.toml, or SLUICE_KEY. An admin makes keys with `sluice key create`."

var (
	errNoKey = copywork.Errorf(copywork.Unauthenticated, "the request has no key").
			WithRemedy("Send the header Authorization: Bearer KEY.")
	errBadKey  = copywork.Errorf(copywork.Unauthenticated, "the hub does not know this key").WithRemedy(keyRemedy)
	errRevoked = copywork.Errorf(copywork.Unauthenticated, "the key has been revoked").WithRemedy(keyRemedy)
	errExpired = copywork.Errorf(copywork.Unauthenticated, "the key has expired").WithRemedy(keyRemedy)
	errRotated = copywork.Errorf(copywork.Unauthenticated, "the key has been rotated, and this is its old secret").
			WithRemedy("Use the secret that `sluice key rotate` printed.")
)

// Grant is a key's permission to act for the length of one request.
type Grant struct {
	Key Key
	// Context ends when the key is revoked or expires.
	Context context.Context
	// End must be called when the request is over.
	End func()
}

// Authenticate checks a presented key. If it refuses a key whose secret was once right, the grant has only that Key, for
// the audit log.
func (k *Keys) Authenticate(ctx context.Context, token secret.Token) (Grant, error) {
	if token == "" {
		return Grant{}, errNoKey
	}
	return k.grant(ctx, token.ID(secret.Key), token)
}

// OnBehalfOf returns a grant for the key that issued a ticket. The key's secret was checked at that time.
func (k *Keys) OnBehalfOf(ctx context.Context, id string) (Grant, error) { return k.grant(ctx, id, "") }

// grant checks no secret if token is "".
func (k *Keys) grant(ctx context.Context, id string, token secret.Token) (Grant, error) {
	var hash secret.Hash
	if token != "" {
		hash = token.Hash()
	}
	ctx, end := k.sessions.Begin(ctx, credentialOf(id, hash))
	record, err := k.store.Keys().Get(ctx, id)
	key := Key{record}
	isCurrent := token == "" || key.Hash.Matches(token)
	if errors.Is(err, store.ErrNotFound) || err == nil && !isCurrent && !key.PreviousHash.Matches(token) {
		err = errBadKey
	}
	if err != nil {
		end()
		return Grant{}, err
	}
	now := k.now()
	expires, why := key.Expires, errExpired
	if !isCurrent && key.Live(key.PreviousExpires) {
		expires, why = key.PreviousExpires, errRotated
	}
	switch {
	case !key.Revoked.IsZero():
		end()
		return Grant{Key: key}, errRevoked
	case !expires.IsZero() && !now.Before(expires):
		end()
		return Grant{Key: key}, why
	}
	k.uses.note(id, now)
	if expires.IsZero() {
		return Grant{key, ctx, end}, nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, expires.Sub(now), why)
	return Grant{key, ctx, func() {
		cancel()
		end()
	}}, nil
}

// credentialOf names a request's key together with the secret that it has shown, so that a rotation can end the
// requests of the old secret alone. The hash is nil for a ticket, which outlasts a rotation.
func credentialOf(id string, hash secret.Hash) string { return id + " " + string(hash) }

// endInvalidRequests ends the running requests whose key has been revoked, or no longer accepts their secret. load is
// given the ids of the keys in use, and returns those that are to be checked.
func (k *Keys) endInvalidRequests(load func(ids []string) ([]store.Key, error)) error {
	// The requests are taken first, so that none of them has a secret which is newer than what the store says.
	credentials := k.sessions.Credentials()
	ids := make([]string, len(credentials))
	for i, credential := range credentials {
		ids[i], _, _ = strings.Cut(credential, " ")
	}
	records, err := load(ids)
	keys := make(map[string]Key, len(records))
	for _, record := range records {
		keys[record.ID] = Key{record}
	}
	for _, credential := range credentials {
		id, hash, _ := strings.Cut(credential, " ")
		switch key, found := keys[id]; {
		case !found:
		case !key.Revoked.IsZero():
			k.sessions.Cancel(credential, errRevoked)
		case hash != "" && !key.Rotated.IsZero() && !key.accepts(secret.Hash(hash), k.now()):
			k.sessions.Cancel(credential, errRotated)
		}
	}
	return err
}
