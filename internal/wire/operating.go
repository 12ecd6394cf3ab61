package wire

import (
	"cmp"
	"time"

	"example.com/sluice/copywork"
)

// WorkFilter chooses works. A field that is zero chooses all.
type WorkFilter struct {
	// Open chooses the works that have not ended.
	Open  bool
	State copywork.State
	Kind  copywork.Kind
	// Sandbox is a glob, as in a key.
	Sandbox  string
	Provider string
	// Key is the id of an API key.
	Key       string
	RequestID string
}

// AuditFilter chooses audit records. A field that is zero chooses all.
type AuditFilter struct {
	// Path chooses the records of whatever has read or changed this path or anything below it, or may have. That
	// includes a copy of a directory above it, and every command.
	Path string
	// Sandbox is a glob, as in a key.
	Sandbox string
	// Key is the id of an API key.
	Key   string
	Event string
	// Since is included, and Until is not.
	Since, Until time.Time
}

// UsageGroup says by what usage is added up.
type UsageGroup string

// The ways to add up usage.
const (
	ByKey      UsageGroup = "key"
	BySandbox  UsageGroup = "sandbox"
	ByProvider UsageGroup = "provider"
)

// Usage adds up the works of one key, sandbox or provider that have ended.
type Usage struct {
	// One of Key, Sandbox and Provider is set. None is for the uploads of bundles, which have no sandbox.
	Key      string `json:"key,omitempty"`
	KeyName  string `json:"key_name,omitempty"`
	Sandbox  string `json:"sandbox,omitempty"`
	Provider string `json:"provider,omitempty"`

	Calls    int64 `json:"calls"`
	Failures int64 `json:"failures"`
	// Bytes is the sum of BytesIn, which went towards sandboxes, and BytesOut, which came from them.
	Bytes    int64 `json:"bytes"`
	BytesIn  int64 `json:"bytes_in"`
	BytesOut int64 `json:"bytes_out"`
}

// Name returns the key's id, or the name of the sandbox or the provider.
func (u Usage) Name() string { return cmp.Or(u.Key, u.Sandbox, u.Provider) }
