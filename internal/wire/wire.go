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
	HeaderRequestID   = "X-Request-Id"
)

// Headers returns the name of every header above.
func Headers() []string {
	return []string{
		HeaderWork, HeaderClaim, HeaderAttempt, HeaderSource, HeaderRetry, HeaderShape, HeaderGeneration,
		HeaderProvider, HeaderSpan, HeaderOffset, HeaderLength, HeaderComplete, HeaderDigest, HeaderIdempotency,
		HeaderRequestID,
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
	// RetryAfter is set if the key's rate limit has refused the request. Nothing was done, and the request can be
	// repeated after this many seconds.
	RetryAfter int `json:"retry_after,omitempty"`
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
