package wire

import (
	"time"

	"example.com/sluice/internal/config"
)

// TokenRequest is the body of POST /v1/tokens.
type TokenRequest struct {
	Uses int             `json:"uses,omitempty"`
	TTL  config.Duration `json:"ttl,omitempty"`
	// Replace names a provider. The host that uses the token takes its name, and
	// the old host is cut off.
	Replace string `json:"replace,omitempty"`
	// Ephemeral providers are removed once they have been offline for a while.
	Ephemeral bool `json:"ephemeral,omitempty"`
	// Pool is the pool that its hosts join. Without it, a host that replaces a provider stays in that provider's pool.
	Pool string `json:"pool,omitempty"`
}

// Token describes a join token.
type Token struct {
	ID        string    `json:"id"`
	Uses      int       `json:"uses"`
	Used      int       `json:"used"`
	Replace   string    `json:"replace,omitempty"`
	Ephemeral bool      `json:"ephemeral,omitempty"`
	Pool      string    `json:"pool,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	RevokedAt time.Time `json:"revoked_at,omitzero"`
	// Secret is given once, when the token is made.
	Secret string `json:"token,omitempty"`
}

// Provider describes an enrolled host.
type Provider struct {
	Name       string    `json:"name"`
	Online     bool      `json:"online"`
	Version    string    `json:"version,omitempty"`
	EnrolledAt time.Time `json:"enrolled_at"`
	// SeenAt is when the hub last received bytes from it if it is offline, and otherwise when its link came up.
	SeenAt time.Time     `json:"seen_at,omitzero"`
	State  ProviderState `json:"state"`
	// Address is where its link last came from.
	Address string `json:"address,omitempty"`
	// Token is the id of the join token that it used.
	Token                string    `json:"token,omitempty"`
	Ephemeral            bool      `json:"ephemeral,omitempty"`
	CertificateExpiresAt time.Time `json:"certificate_expires_at,omitzero"`
	// QueueDepth counts the works that it has been given and that have not ended.
	QueueDepth int `json:"queue_depth"`
	// ClashedAt is when a second host last tried to link with its identity, from ClashAddress.
	ClashedAt    time.Time `json:"clashed_at,omitzero"`
	ClashAddress string    `json:"clash_address,omitempty"`
	// Pool is the pool that it is in, if any. PoolWarning says why the pool may not find some of its sandboxes.
	Pool        string `json:"pool,omitempty"`
	PoolWarning string `json:"pool_warning,omitempty"`
	// Cordoned says that it is given no changes and no commands, whatever its state.
	Cordoned bool `json:"cordoned,omitempty"`
	// HubVersion is the version of the hub, or of the replica, that has answered.
	HubVersion string `json:"hub_version,omitempty"`
}

// ProviderChange is the body of PATCH /v1/providers/{name}.
type ProviderChange struct {
	// Pool is the provider's new pool, or "" for none.
	Pool *string `json:"pool"`
}

// ProviderState says whether a provider is given work.
type ProviderState string

// The states of a provider. One that is draining or cordoned may be online or not. One that is held came
// back with a backup, and cannot link until it is admitted.
const (
	Online   ProviderState = "online"
	Offline  ProviderState = "offline"
	Draining ProviderState = "draining"
	Cordoned ProviderState = "cordoned"
	Held     ProviderState = "held"
	Revoked  ProviderState = "revoked"
)

// ProviderStates returns every state of a provider.
func ProviderStates() []ProviderState {
	return []ProviderState{Online, Offline, Draining, Cordoned, Held, Revoked}
}

// ProviderFilter chooses providers. A field that is zero chooses all.
type ProviderFilter struct {
	// Name is a glob.
	Name  string
	State ProviderState
	Pool  string
	// OlderThan is a version such as 1.4.0, or "hub" for the hub's own. An agent whose version cannot be ordered counts
	// as older.
	OlderThan string
}
