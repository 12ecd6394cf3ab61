package wire

import (
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

// BundleRequest says how the hub is to keep a new bundle.
type BundleRequest struct {
	// Name, if set, can be used in place of the bundle's id. A key has at most one bundle of each name.
	Name string `json:"name,omitempty"`
	// TTL is how long the bundle is kept once it is complete. The default is the hub's bundle_ttl.
	TTL config.Duration `json:"ttl,omitempty"`
	// Temporary marks a bundle that carries one copy between two sandboxes. The hub removes it once it has been placed,
	// and no host caches it.
	Temporary bool `json:"temporary,omitempty"`
}

// Bundle describes a file or a tree that the hub keeps.
type Bundle struct {
	// ID is also the id of the work that made the bundle.
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	// Key is the id of the API key that owns the bundle.
	Key string `json:"key"`
	// Format is "file" or "tar". Filename is the name that a file gets if it is placed in a directory.
	Format   copywork.Format `json:"format"`
	Filename copywork.Name   `json:"filename,omitzero"`
	// Size and SHA256 describe the bytes that the hub keeps, which may be compressed.
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	// Source is the SANDBOX:PATH from which the bundle was made. It is empty for a bundle that was uploaded.
	Source    string    `json:"source,omitempty"`
	Temporary bool      `json:"temporary,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
}
