package auth

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/op"
	"example.com/sluice/internal/wire"
)

// Key is an authenticated API key.
type Key struct{ store.Key }

// Label names the key in a message, by its id and any name that it has.
func (k Key) Label() string {
	if k.Name == "" {
		return k.ID
	}
	return k.ID + " (" + k.Name + ")"
}

// Allows reports whether the key has a permission. Admin includes the others.
func (k Key) Allows(p wire.Permission) bool {
	return slices.Contains(k.Allow, string(p)) || slices.Contains(k.Allow, string(wire.Admin))
}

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
	return k.Allows(wire.Admin) && (k.Sandbox == "" || k.Sandbox == "*")
}

// RequireFleetAdmin is IsFleetAdmin as an error.
func (k Key) RequireFleetAdmin() error {
	if err := k.Require(wire.Admin); err != nil || k.IsFleetAdmin() {
		return err
	}
	return copywork.Errorf(copywork.Forbidden,
		"this key is limited to the sandboxes %s, and the request concerns the whole fleet", k.Sandbox).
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

func splitGlob(glob string) (sandbox, provider string) {
	sandbox, provider, _ = strings.Cut(glob, "@")
	return cmp.Or(sandbox, "*"), cmp.Or(provider, "*")
}

func match(glob, name string) bool {
	ok, _ := path.Match(glob, name) // checkGlob refused any malformed glob when the key was made.
	return ok
}

// SeesName reports whether the key may touch sandboxes of this name.
func (k Key) SeesName(sandbox string) bool {
	glob, _ := splitGlob(k.Sandbox)
	return match(glob, sandbox)
}

// SeesProvider reports whether the key may touch sandboxes of this provider.
//
// A glob matches a pool only by its exact name. Hosts choose their own names, so a host outside the pool could take
// a name that fits a wildcard. It cannot take the pool's name.
func (k Key) SeesProvider(p store.Provider) bool {
	_, glob := splitGlob(k.Sandbox)
	return match(glob, p.Name) || glob == p.Pool
}

// Only returns the name of the one provider or pool that the key is limited to, or "" if its glob has no such name.
func (k Key) Only() string {
	_, glob := splitGlob(k.Sandbox)
	if strings.ContainsAny(glob, "*?[") {
		return ""
	}
	return glob
}

// checkNoPoolByWildcard refuses a glob whose wildcards seem to be meant for one of the pools.
func checkNoPoolByWildcard(k Key, pools []string) error {
	_, glob := splitGlob(k.Sandbox)
	if glob == "*" || k.Only() != "" {
		return nil
	}
	for _, pool := range pools {
		if match(glob, pool) {
			const message = "the glob %s fits the pool %s, but a wildcard after the @ matches only the names of providers"
			return copywork.Errorf(copywork.InvalidRequest, message, k.Sandbox, pool).
				WithRemedy("End the glob in @" + pool + ", or write one that fits no pool's name.")
		}
	}
	return nil
}

func checkGlob(glob string) error {
	sandbox, provider := splitGlob(glob)
	_, nameErr := path.Match(sandbox, "")
	_, providerErr := path.Match(provider, "")
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-*?[]^"
	wellFormed := nameErr == nil && providerErr == nil && strings.Trim(sandbox+provider, allowed) == ""
	hasEmptyPart := strings.HasPrefix(glob, "@") || strings.HasSuffix(glob, "@")
	if !wellFormed || hasEmptyPart || len(glob) > 512 {
		return copywork.Errorf(copywork.InvalidRequest, "%q is not a sandbox glob", glob).
			WithRemedy("Write one such as 'job-*' or 'job-*@host-1'.")
	}
	return nil
}

// Describe returns what may be shown of the key.
func (k Key) Describe() wire.Key {
	out := wire.Key{
		ID:        k.ID,
		Name:      k.Name,
		Sandbox:   k.Sandbox,
		CreatedAt: k.Created,
		ExpiresAt: k.Expires,
		RevokedAt: k.Revoked,
	}
	for _, p := range k.Allow {
		out.Allow = append(out.Allow, wire.Permission(p))
	}
	return out
}
