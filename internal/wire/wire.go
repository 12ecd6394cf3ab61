// Package wire holds the bodies and header names of the HTTP API, for the hub
// and its client alike.
package wire

import (
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

// The headers that the API adds to HTTP's own.
const (
	HeaderWork        = "Sluice-Work"
	HeaderClaim       = "Sluice-Claim"
	HeaderAttempt     = "Sluice-Attempt"
	HeaderSource      = "Sluice-Source"
	HeaderRetry       = "Sluice-Retry"
	HeaderShape       = "Sluice-Shape"
	HeaderGeneration  = "Sluice-Generation"
	HeaderProvider    = "Sluice-Provider"
	HeaderSpan        = "Sluice-Span"
	HeaderOffset      = "Upload-Offset"
	HeaderLength      = "Upload-Length"
	HeaderComplete    = "Upload-Complete"
	HeaderDigest      = "Repr-Digest"
	HeaderIdempotency = "Idempotency-Key"
)

// Headers returns the name of every header above.
func Headers() []string {
	return []string{
		HeaderWork, HeaderClaim, HeaderAttempt, HeaderSource, HeaderRetry, HeaderShape, HeaderGeneration,
		HeaderProvider, HeaderSpan, HeaderOffset, HeaderLength, HeaderComplete, HeaderDigest, HeaderIdempotency,
	}
}

// Problem is an RFC 9457 problem document.
type Problem struct {
	Type      string        `json:"type"`
	Title     string        `json:"title"`
	Status    int           `json:"status"`
	Detail    string        `json:"detail"`
	Code      copywork.Code `json:"code"`
	Retryable bool          `json:"retryable"`
	Remedy    string        `json:"remedy,omitempty"`
	// Receipt is there if the problem is that a work failed.
	Receipt *copywork.Receipt `json:"receipt,omitempty"`
}

// Page is part of a list. Next, if set, is the cursor of the part after it.
type Page[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitempty"`
	// Warnings say what is missing from a list of sandboxes, and why.
	Warnings []string `json:"warnings,omitempty"`
}

// ErrContents refuses to remove or move "dir/.", which in a copy stands for its contents.
var ErrContents = copywork.Errorf(copywork.InvalidPath, `a path that ends in "/." cannot be removed or moved`).
	WithRemedy("Name the directory itself. To empty one, sync an empty directory into it with --delete.")

// Submission is the body of POST /v1/work.
type Submission struct {
	Sandbox string           `json:"sandbox"`
	Request copywork.Request `json:"request"`
	// Inline carries the blob of a small copy in.
	Inline *Inline `json:"inline,omitempty"`
	// Bundle keeps the blob of a copy out, or of a work of the kind "bundle", as a bundle that has the work's id.
	Bundle *BundleRequest `json:"bundle,omitempty"`
	// FromBundle is the id or the name of the bundle whose bytes a copy in places.
	FromBundle string `json:"from_bundle,omitempty"`
	// Source says where the bytes come from, so that two different uploads cannot share an idempotency key. It is sent
	// as a header, which an older hub ignores.
	Source string `json:"-"`
	// Env is the environment of a command, as NAME=VALUE.
	Env []string `json:"env,omitempty"`
	// Detach lets the work go on without its caller.
	Detach bool `json:"detach,omitempty"`
	// Keep is how long the output stays on the hub.
	Keep config.Duration `json:"keep,omitempty"`
	// Wait is how long an offline provider is waited for.
	Wait *config.Duration `json:"wait,omitempty"`
}

// Inline is a small blob that is sent in the same request as its work.
type Inline struct {
	Content []byte `json:"content"`
	SHA256  string `json:"sha256,omitempty"`
	Skips
}

// Skips is what a sender left out of a blob.
type Skips struct {
	Skipped      []copywork.Skip `json:"skipped,omitempty"`
	SkippedTotal int64           `json:"skipped_total,omitempty"`
}

// Seal is the body of POST /v1/work/{id}/seal.
type Seal struct {
	Generation string `json:"generation"`
	Size       int64  `json:"size"`
	SHA256     string `json:"sha256,omitempty"`
	Skips
}

// TicketRequest is the body of POST /v1/tickets.
type TicketRequest struct {
	Sandbox string `json:"sandbox"`
	Path    string `json:"path"`
	// PathB64 takes the place of Path for one that is not UTF-8.
	PathB64     []byte           `json:"path_b64,omitempty"`
	Direction   copywork.Kind    `json:"direction"`
	Format      copywork.Format  `json:"format,omitempty"`
	TTL         config.Duration  `json:"ttl,omitempty"`
	MaxBytes    *int64           `json:"max_bytes,omitempty"`
	Filename    string           `json:"filename,omitempty"`
	Reusable    bool             `json:"reusable,omitempty"`
	FollowLinks bool             `json:"follow_links,omitempty"`
	Wait        *config.Duration `json:"wait,omitempty"`
}

// IsDirection reports whether kind is one of the two kinds of work that a ticket can stand for.
func IsDirection(kind copywork.Kind) bool {
	return kind == copywork.KindIn || kind == copywork.KindOut
}

// Ticket is the right to one transfer.
type Ticket struct {
	// URL takes Token as a bearer token.
	URL   string `json:"url"`
	Token string `json:"token"`
	// Link is URL with the token in it, for a browser.
	Link      string    `json:"link"`
	Work      string    `json:"work"`
	ExpiresAt time.Time `json:"expires_at"`
}

// Permission is something that a key allows.
type Permission string

// The permissions. Admin includes the others.
const (
	Read  Permission = "read"
	Write Permission = "write"
	Exec  Permission = "exec"
	Admin Permission = "admin"
)

// KeyRequest is the body of POST /v1/keys.
type KeyRequest struct {
	Name    string          `json:"name,omitempty"`
	Allow   []Permission    `json:"allow"`
	Sandbox string          `json:"sandbox,omitempty"`
	TTL     config.Duration `json:"ttl,omitempty"`
}

// Key describes an API key.
type Key struct {
	ID    string       `json:"id"`
	Name  string       `json:"name,omitempty"`
	Allow []Permission `json:"allow"`
	// Sandbox is a glob on NAME, or on NAME@PROVIDER. It may also end in @POOL. Empty means all.
	Sandbox   string    `json:"sandbox,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	RevokedAt time.Time `json:"revoked_at,omitzero"`
	// Secret is given once, when the key is made.
	Secret string `json:"key,omitempty"`
}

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
}

// ProviderChange is the body of PATCH /v1/providers/{name}.
type ProviderChange struct {
	// Pool is the provider's new pool, or "" for none.
	Pool *string `json:"pool"`
}

// ProviderState says whether a provider is given work.
type ProviderState string

// The states of a provider. One that is draining may be online or not.
const (
	Online   ProviderState = "online"
	Offline  ProviderState = "offline"
	Draining ProviderState = "draining"
	Revoked  ProviderState = "revoked"
)

// Sandbox describes a sandbox of a provider that is online.
type Sandbox struct {
	Name        string `json:"name"`
	Provider    string `json:"provider"`
	Source      string `json:"source"`
	Incarnation string `json:"incarnation"`
	// State is empty if the agent is too old to tell.
	State SandboxState `json:"state,omitempty"`
	// Pool is its provider's pool, if that is in one.
	Pool string `json:"pool,omitempty"`
}

// SandboxDetails is what a sandbox's agent sees in it.
type SandboxDetails struct {
	Sandbox
	// User owns the files that are copied in. It is nil if the agent cannot tell who that is.
	User    *copywork.Owner `json:"user,omitempty"`
	Workdir copywork.Path   `json:"workdir"`
	// Mounts lists the mounts that can be entered.
	Mounts []copywork.Path `json:"mounts"`
}

// SandboxState is "running", "paused" or "stopped" for a container, and "folder" for a sandbox that is only a folder.
type SandboxState string

// PreferReceipt is a value of the header Prefer, which asks for a listing's receipt in its last page.
const PreferReceipt = "sluice-receipt"

// Listing is a page of a directory's entries.
type Listing struct {
	Page[copywork.Entry]
	Receipt *copywork.Receipt `json:"receipt,omitempty"`
}

// SearchSummary has the fields that follow "items" in the answer to a search.
type SearchSummary struct {
	// Truncated says that the search hit a limit, which the receipt names.
	Truncated bool             `json:"truncated"`
	Receipt   copywork.Receipt `json:"receipt"`
}

// StreamFailure is the last line of a watch or a follow that has failed.
type StreamFailure struct {
	// Event is always EventError.
	Event copywork.EventType `json:"event"`
	Error *copywork.Error    `json:"error"`
}

// EventError marks a StreamFailure.
const EventError copywork.EventType = "error"

// JSONLines is the content type of an answer that has one JSON value on each line.
const JSONLines = "application/jsonl"
