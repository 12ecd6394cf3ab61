package auth

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/op"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

// Key is an authenticated API key.
type Key struct{ store.Key }

// Label names the key in a message, by its id and any name that it has.
func (k Key) Label() string { return wire.KeyLabel(k.ID, k.Name) }

// Allows reports whether the key has a permission. Admin includes the others.
func (k Key) Allows(p wire.Permission) bool {
	return k.lists(p) || k.lists(wire.Admin)
}

// lists reports whether the key was given a permission by name.
func (k Key) lists(p wire.Permission) bool { return slices.Contains(k.Allow, string(p)) }

// Require is Allows as an error.
func (k Key) Require(p wire.Permission) error {
	if k.Allows(p) {
		return nil
	}
	return copywork.Errorf(copywork.Forbidden, "this key allows %s, not %s", strings.Join(k.Allow, " and "), p).
		WithRemedy("Use a key from `sluice key create --allow " + string(p) + "`.")
}

// IsFleetAdmin reports whether the key is an admin key that is not limited to some sandboxes.
func (k Key) IsFleetAdmin() bool {
	return k.Allows(wire.Admin) && k.Sandboxes().matchAll()
}

// RequireFleetAdmin is IsFleetAdmin as an error.
func (k Key) RequireFleetAdmin() error {
	if err := k.Require(wire.Admin); err != nil || k.IsFleetAdmin() {
		return err
	}
	return copywork.Errorf(copywork.Forbidden,
		"this key is limited to the sandboxes %s, and the request concerns the whole fleet", k.Sandboxes()).
		WithRemedy("Use an admin key that has no --sandbox.")
}

// RequireKind returns an error unless the key has a permission that allows this kind of work.
func (k Key) RequireKind(kind copywork.Kind) error {
	row := op.Of(kind)
	if row.OtherPermission != "" && k.Allows(wire.Permission(row.OtherPermission)) {
		return nil
	}
	return k.Require(wire.Permission(row.Permission))
}

// Sandboxes returns the globs that the key is limited to.
func (k Key) Sandboxes() Globs { return k.Globs() }

// Account names who is charged for what the key does.
func (k Key) Account() string { return work.Account(k.ID, k.Subject) }

// accepts reports whether the key has a secret with this hash at the given time.
func (k Key) accepts(hash secret.Hash, now time.Time) bool {
	return bytes.Equal(hash, k.Hash) || bytes.Equal(hash, k.PreviousHash) && now.Before(k.PreviousExpires)
}

// Describe returns what may be shown of the key.
func (k Key) Describe() wire.Key {
	out := wire.Key{
		ID:          k.ID,
		Name:        k.Name,
		Sandbox:     strings.Join(k.Globs(), ","),
		Sandboxes:   k.Globs(),
		RateLimit:   k.RateLimit,
		QuotaBytes:  k.Quota,
		CreatedAt:   k.Created,
		CreatedBy:   k.Creator,
		Subject:     k.Subject,
		ExpiresAt:   k.Expires,
		RevokedAt:   k.Revoked,
		UsedAt:      k.Used,
		RotatedAt:   k.Rotated,
		GraceEndsAt: k.PreviousExpires,
	}
	for _, p := range k.Allow {
		out.Allow = append(out.Allow, wire.Permission(p))
	}
	for _, path := range k.Paths {
		out.Paths = append(out.Paths, path.String())
	}
	return out
}

func (k Key) describeWith(token secret.Token) wire.Key {
	out := k.Describe()
	out.Secret = token.Reveal()
	return out
}
