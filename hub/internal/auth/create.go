package auth

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/wire"
)

// Operator stands for someone with access to the hub's disk, who may make any key.
var Operator = Key{store.Key{Allow: []string{string(wire.Admin)}}}

const (
	maxNameBytes = 200
	// maxListed bounds a key's globs, and its paths. Each work of the key carries the paths.
	maxListed    = 32
	maxPathBytes = 1024
	// minRateLimit keeps the wait for one request below the time for which a client keeps trying.
	minRateLimit = 0.1
)

// Create makes a key. The new key can do nothing that its maker cannot, and expires no later.
func (k *Keys) Create(ctx context.Context, maker Key, req wire.KeyRequest, idempotency string) (wire.Key, error) {
	key, err := k.draft(req)
	if err != nil {
		return wire.Key{}, err
	}
	key.inheritFrom(maker)
	if err := k.checkNarrower(ctx, maker, key); err != nil {
		return wire.Key{}, err
	}
	// An admin with globs can only pass those on, and must not learn the names of pools.
	if maker.IsFleetAdmin() {
		if err := k.checkPools(ctx, key); err != nil {
			return wire.Key{}, err
		}
	}
	idempotencyKey, err := store.NewIdempotencyKey(maker.ID, idempotency, key.Created, struct{ Key wire.KeyRequest }{req})
	if err != nil {
		return wire.Key{}, err
	}
	return k.issue(ctx, key, idempotencyKey, func(made store.Key) *audit.Record {
		return audit.New(ctx, audit.EventKeyCreated, auditFields(made)...)
	})
}

// Exchange makes the key that a rule grants to the subject of an OIDC token, which has been verified.
func (k *Keys) Exchange(ctx context.Context, issuer, subject string, req wire.KeyRequest) (wire.Key, error) {
	const loginsPerSecond, loginBurst = 5, 300
	key, err := k.draft(req)
	if err != nil {
		return wire.Key{}, err
	}
	key.Name = copywork.Printable(subject)
	key.Subject = key.Name + " of " + issuer
	if refusal := k.logins.take(ctx, key.Account(), loginsPerSecond, loginBurst); refusal != nil {
		refusal.Cause = copywork.Errorf(copywork.Busy, "%s is logging in more than %d times a second", key.Account(),
			loginsPerSecond).WithRemedy("Try again shortly, and keep each key until it expires.")
		return wire.Key{}, refusal
	}
	return k.issue(ctx, key, store.IdempotencyKey{}, func(made store.Key) *audit.Record {
		record := audit.New(ctx, audit.EventKeyExchanged, auditFields(made)...)
		record.Actor.Key = made.ID
		record.Actor.KeyName = made.Name
		return record
	})
}

func (k *Keys) issue(
	ctx context.Context, key Key, idempotency store.IdempotencyKey, describe func(store.Key) *audit.Record,
) (wire.Key, error) {
	if len(key.Key.Sandboxes)+len(key.Paths) > 0 || key.RateLimit != 0 || key.Quota != 0 || key.Subject != "" {
		if err := k.cluster.CheckFormat(ctx, store.FormatTeams, "the limits of this key"); err != nil {
			return wire.Key{}, err
		}
	}
	made, token, err := k.store.Keys().Issue(ctx, key.Key, idempotency, describe)
	if errors.Is(err, store.ErrCreatorRevoked) {
		err = errRevoked
	}
	if err != nil {
		return wire.Key{}, err
	}
	return Key{made}.describeWith(token), nil
}

func auditFields(made store.Key) []zap.Field {
	key := Key{made}.Describe()
	fields := []zap.Field{
		zap.String("id", key.ID),
		audit.Text("name", key.Name),
		zap.Strings("allow", made.Allow),
		audit.Text("sandbox", key.Sandbox),
		audit.Text("paths", strings.Join(key.Paths, ",")),
		audit.Text("subject", key.Subject),
	}
	if key.RateLimit != 0 {
		fields = append(fields, zap.Float64("rate_limit", key.RateLimit))
	}
	if key.QuotaBytes != 0 {
		fields = append(fields, zap.Int64("quota_bytes", key.QuotaBytes))
	}
	if !key.ExpiresAt.IsZero() {
		fields = append(fields, zap.Time("expires", key.ExpiresAt))
	}
	return fields
}

// draft returns the key that a request describes, with the life that the hub's policy gives it.
func (k *Keys) draft(req wire.KeyRequest) (Key, error) {
	key, err := parseRequest(req)
	if err != nil {
		return key, err
	}
	maxTTL := k.policy().MaxTTL
	ttl := cmp.Or(time.Duration(req.TTL), maxTTL)
	if maxTTL != 0 && ttl > maxTTL {
		limit := config.FormatDuration(maxTTL)
		return key, copywork.Errorf(copywork.LimitExceeded, "a key's ttl is limited to %s (max_key_ttl)", limit).
			WithRemedy("Ask for less, or raise max_key_ttl in hub.toml.")
	}
	key.Created = k.now()
	if ttl > 0 {
		key.Expires = key.Created.Add(ttl)
	}
	return key, nil
}

// CheckRequest refuses a request for a key that nobody could make.
func CheckRequest(req wire.KeyRequest) error {
	_, err := parseRequest(req)
	return err
}

func parseRequest(req wire.KeyRequest) (Key, error) {
	key := Key{store.Key{Name: req.Name, RateLimit: req.RateLimit, Quota: req.QuotaBytes}}
	invalid := func(format string, args ...any) (Key, error) {
		return key, copywork.Errorf(copywork.InvalidRequest, format, args...)
	}
	for _, p := range wire.Permissions() {
		if slices.Contains(req.Allow, p) {
			key.Allow = append(key.Allow, string(p))
		}
	}
	globs := req.Sandboxes
	if req.Sandbox != "" {
		globs = []string{req.Sandbox}
	}
	switch {
	case len(req.Allow) == 0 || slices.ContainsFunc(req.Allow, func(p wire.Permission) bool { return !key.lists(p) }):
		return invalid("allow takes one or more of read, write, exec, observe and admin, not %q", req.Allow)
	case len(req.Name) > maxNameBytes:
		return invalid("the name is longer than the limit of %d bytes", maxNameBytes)
	case req.Sandbox != "" && len(req.Sandboxes) > 0:
		return invalid("give either sandbox or sandboxes")
	case max(len(globs), len(req.Paths)) > maxListed:
		return invalid("a key can have at most %d sandbox globs and %d paths", maxListed, maxListed)
	case req.RateLimit != 0 && !(req.RateLimit >= minRateLimit && req.RateLimit <= math.MaxInt32):
		return invalid("the rate limit is in requests a second, and must be at least %g, not %g", minRateLimit, req.RateLimit)
	case req.QuotaBytes < 0:
		return invalid("the quota cannot be negative")
	case len(req.Paths) > 0 && key.Allows(wire.Exec):
		return key, copywork.Errorf(copywork.InvalidRequest, "a key that is limited to paths cannot have exec or admin").
			WithRemedy("A command can reach every path, and an admin can make any key. Make a second key for those.")
	case len(req.Paths) > 0 && key.lists(wire.Observe):
		return key, copywork.Errorf(copywork.InvalidRequest, "a key that is limited to paths cannot have observe").
			WithRemedy("An observer sees the work on every path. Make a second key for that.")
	}
	for _, glob := range globs {
		if err := checkGlob(glob); err != nil {
			return key, err
		}
	}
	paths, err := parsePaths(req.Paths)
	key.Limit(globs, paths)
	return key, err
}

func parsePaths(texts []string) (paths []copywork.Path, err error) {
	for _, text := range texts {
		// An unset shell variable must not give a key every path, and a wildcard would match only itself.
		if !strings.HasPrefix(text, "/") || strings.Contains(text, "*") || len(text) > maxPathBytes {
			const message = "a key's path starts with a slash, has no wildcard and has at most %d bytes, unlike %.100q"
			return nil, copywork.Errorf(copywork.InvalidPath, message, maxPathBytes, text).
				WithRemedy("Write one such as /outputs, which covers everything below it.")
		}
		path, err := copywork.ParsePath(text)
		if err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// inheritFrom gives a new key those of its maker's limits that the request has left open.
func (k *Key) inheritFrom(maker Key) {
	k.Creator = maker.ID
	k.RateLimit = cmp.Or(k.RateLimit, maker.RateLimit)
	k.Quota = cmp.Or(k.Quota, maker.Quota)
	if k.Expires.IsZero() || !maker.Live(k.Expires) {
		k.Expires = maker.Expires
	}
	if k.lists(wire.Observe) {
		k.Observes = maker.watched().Key
	}
}

// checkNarrower refuses a key that could do something which its maker, an admin, cannot.
func (k *Keys) checkNarrower(ctx context.Context, maker, key Key) error {
	refuse := func(remedy, format string, args ...any) error {
		return copywork.Errorf(copywork.Forbidden, format, args...).WithRemedy(remedy)
	}
	mostQuota := maker.Quota
	if !maker.IsFleetAdmin() {
		mostQuota = cmp.Or(mostQuota, k.policy().Quota)
	}
	switch {
	case !maker.Expires.IsZero() && key.Live(maker.Expires):
		return refuse("Use an admin key that lasts at least as long.",
			"this key expires at %s, so it cannot create or rotate a key that lasts longer", maker.Expires.Format(time.RFC3339))
	case maker.RateLimit != 0 && (key.RateLimit == 0 || key.RateLimit > maker.RateLimit):
		return refuse("Give a --rate no higher than that.",
			"this key is limited to %g requests a second, and so are the keys that it manages", maker.RateLimit)
	case mostQuota != 0 && cmp.Or(key.Quota, k.policy().Quota) > mostQuota:
		return refuse("Give a --quota no higher than that.",
			"this key has a quota of %d bytes, and the keys that it manages can have no more", mostQuota)
	case maker.IsFleetAdmin():
		return nil
	}
	var lookupErr error
	isProvider := func(name string) bool {
		_, err := k.store.Provider(ctx, name)
		if !errors.Is(err, store.ErrNotFound) {
			lookupErr = cmp.Or(lookupErr, err)
		}
		return err == nil
	}
	isWider := func(glob string) bool { return !maker.Sandboxes().include(glob, isProvider) }
	// A glob such as *@* matches every sandbox too, but only * makes an admin of the whole fleet.
	if key.Sandboxes().matchAll() || slices.ContainsFunc(key.Globs(), isWider) {
		return cmp.Or(lookupErr, refuse("Give the same globs with --sandbox, or narrower ones.",
			"this key can make keys only for its own sandboxes, %s", maker.Sandboxes()))
	}
	return nil
}

func (k *Keys) checkPools(ctx context.Context, key Key) error {
	pools, err := k.store.Pools(ctx)
	for _, glob := range key.Globs() {
		err = cmp.Or(err, checkNoPoolByWildcard(glob, pools))
	}
	return err
}
