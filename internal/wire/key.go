package wire

import (
	"slices"
	"time"

	"example.com/sluice/internal/config"
)

// Permission is something that a key allows.
type Permission string

// The permissions. Admin includes the others.
const (
	Read  Permission = "read"
	Write Permission = "write"
	Exec  Permission = "exec"
	// Observe shows the fleet, work and audit records, and no file.
	Observe Permission = "observe"
	Admin   Permission = "admin"
)

// Permissions returns every permission.
func Permissions() []Permission { return []Permission{Read, Write, Exec, Observe, Admin} }

// KeyRequest is the body of POST /v1/keys.
type KeyRequest struct {
	Name  string       `json:"name,omitempty"`
	Allow []Permission `json:"allow"`
	// Sandbox is a glob. Sandboxes takes its place if there are several.
	Sandbox   string          `json:"sandbox,omitempty"`
	TTL       config.Duration `json:"ttl,omitempty"`
	Sandboxes []string        `json:"sandboxes,omitempty"`
	// Paths confines the key to these paths and what lies below them. It cannot have Exec, Observe or Admin.
	Paths []string `json:"paths,omitempty"`
	// RateLimit is in requests a second. QuotaBytes takes the place of the hub's quota_bytes. If either is 0, the key
	// gets its maker's.
	RateLimit  float64 `json:"rate_limit,omitempty"`
	QuotaBytes int64   `json:"quota_bytes,omitempty"`
}

// Key describes an API key.
type Key struct {
	ID    string       `json:"id"`
	Name  string       `json:"name,omitempty"`
	Allow []Permission `json:"allow"`
	// Sandbox is Sandboxes joined by commas.
	Sandbox   string    `json:"sandbox,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	RevokedAt time.Time `json:"revoked_at,omitzero"`
	// Secret is given once, when the key is made or rotated.
	Secret string `json:"key,omitempty"`

	// Sandboxes has globs on NAME, or on NAME@PROVIDER. A glob may also end in @POOL. Empty means all.
	Sandboxes []string `json:"sandboxes,omitempty"`
	// Paths, RateLimit and QuotaBytes are those of a [KeyRequest].
	Paths      []string `json:"paths,omitempty"`
	RateLimit  float64  `json:"rate_limit,omitempty"`
	QuotaBytes int64    `json:"quota_bytes,omitempty"`
	// CreatedBy is the id of the key that made it, if any did. Subject is set if it was given for an OIDC token.
	CreatedBy string `json:"created_by,omitempty"`
	Subject   string `json:"subject,omitempty"`
	// UsedAt is when it was last used, to within a minute. Only a list of keys has it.
	UsedAt time.Time `json:"used_at,omitzero"`
	// RotatedAt is when it last got a new secret. The secret before that is accepted until GraceEndsAt.
	RotatedAt   time.Time `json:"rotated_at,omitzero"`
	GraceEndsAt time.Time `json:"grace_ends_at,omitzero"`
	// AlsoRevoked lists the ids of the keys that were revoked together with it. Only the answer to a revocation has it.
	AlsoRevoked []string `json:"also_revoked,omitempty"`
}

// Rotation is the body of POST /v1/keys/{id}/rotate.
type Rotation struct {
	// Grace is how long the old secret is still accepted. If it is nil, that is DefaultGrace.
	Grace *config.Duration `json:"grace,omitempty"`
}

// DefaultGrace is how long a key's old secret is accepted after a rotation, unless the caller says otherwise.
const DefaultGrace = time.Hour

// Login is the body of POST /v1/login.
type Login struct {
	// Token is an OIDC ID token.
	Token string `json:"token"`
}

// KeyLabel names a key by its id, followed by its name if it has one.
func KeyLabel(id, name string) string {
	if name == "" {
		return id
	}
	return id + " (" + name + ")"
}

// MatchAllSandboxes reports whether a key that has these globs can reach every sandbox.
func MatchAllSandboxes(globs []string) bool { return len(globs) == 0 || slices.Contains(globs, "*") }
