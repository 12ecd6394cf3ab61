// Package blob moves a work's bytes between the hub and a client or an agent, over HTTP or gRPC alike. It tracks
// offsets and digests, and resumes a broken connection where it stopped.
//
// Each time that a sender starts from the first byte, it writes a new generation of the blob. Bytes of two generations
// are never joined, so a receiver whose generation is replaced starts over. A stream ends only at its seal, which
// gives the size and the digest. A stream that ends without a seal is an error.
package blob

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strconv"
	"strings"
	"sync"

	"example.com/sluice/copywork"
)

const (
	// ChunkSize keeps a gRPC message, envelope included, within a 1 MiB buffer.
	ChunkSize = 1<<20 - 4<<10
	// InlineSize is the size below which a blob is sent in the same message as its work or receipt.
	InlineSize = 64 << 10
	// maxAttempts bounds the generations that one Send writes.
	maxAttempts = 4
)

var chunks = sync.Pool{New: func() any { return new([ChunkSize]byte) }}

// GetChunk returns a pooled buffer.
func GetChunk() *[ChunkSize]byte { return chunks.Get().(*[ChunkSize]byte) }

// PutChunk returns a buffer to the pool.
func PutChunk(c *[ChunkSize]byte) { chunks.Put(c) }

// The hub may answer with these errors, as well as with a [copywork.Error].
var (
	ErrHeld   = errors.New("another writer holds the blob")
	ErrStale  = errors.New("the blob has moved on to another generation")
	ErrNotYet = errors.New("the blob has no bytes yet")
)

// Hold identifies a writer's connection. A writer's later hold evicts its earlier hold.
type Hold struct {
	Writer string `json:"writer"`
	// Attempt counts how often the writer has started from the first byte.
	Attempt uint32 `json:"attempt"`
	// Try counts the connections of one attempt.
	Try uint32 `json:"try"`
}

// Generation names the bytes that this hold's attempt writes.
func (h Hold) Generation() string { return h.Writer + "-" + strconv.FormatUint(uint64(h.Attempt), 10) }

// Seal is a sender's declaration that a generation is complete.
type Seal struct {
	Generation string `json:"generation"`
	Size       int64  `json:"size"`
	// SHA256 is in hex. It is empty if a plain HTTP caller sent no digest.
	SHA256 string `json:"sha256,omitempty"`
}

// ValidDigest reports whether s can be a Seal's SHA256.
func ValidDigest(s string) bool {
	return s == "" || len(s) == 2*sha256.Size && strings.Trim(s, "0123456789abcdef") == ""
}

// Sealed describes a whole blob.
type Sealed struct {
	Seal
	Shape copywork.Shape `json:"shape"`
	// Content holds the blob if it is inline.
	Content []byte `json:"content,omitempty"`
}

const inlineGeneration = "inline"

// Inline returns a small blob that needs no spool.
func Inline(shape copywork.Shape, content []byte) *Sealed {
	sum := sha256.Sum256(content)
	return &Sealed{Seal{inlineGeneration, int64(len(content)), hex.EncodeToString(sum[:])}, shape, content}
}

// IsInline reports whether Content holds the blob. s may be nil.
func (s *Sealed) IsInline() bool { return s != nil && s.Generation == inlineGeneration }
