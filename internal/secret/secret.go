// Package secret mints, hashes and compares tokens. It is the one place that
// decides whether a token is right.
package secret

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base32"
	"encoding/binary"
	"strings"
	"time"
)

// Kind is part of a token's text, so that people and scanners can tell what leaked.
type Kind string

// The kinds of token.
const (
	Key    Kind = "key"
	Join   Kind = "join"
	Ticket Kind = "ticket"
)

// Token is a secret. It prints as a placeholder; Reveal gives its text.
type Token string

// Mint returns a new token for the record id: sluice_KIND_ID_SECRET.
func Mint(kind Kind, id string) Token {
	return Token("sluice_" + string(kind) + "_" + id + "_" + strings.ToLower(rand.Text()))
}

// ID returns the id of the record that t names, or "".
func (t Token) ID(kind Kind) string {
	rest, ok := strings.CutPrefix(string(t), "sluice_"+string(kind)+"_")
	id, _, found := strings.Cut(rest, "_")
	if !ok || !found {
		return ""
	}
	return id
}

// Reveal returns the token's text.
func (t Token) Reveal() string { return string(t) }

func (Token) String() string { return "[secret]" }

// GoString keeps %#v from printing the token.
func (t Token) GoString() string { return t.String() }

// Hash is what is stored in a token's place. Tokens are random, so a fast hash
// is enough.
type Hash []byte

// Hash returns the hash of t.
func (t Token) Hash() Hash {
	sum := sha256.Sum256([]byte(t))
	return sum[:]
}

// Matches compares in constant time. An empty token matches nothing, whatever
// h holds.
func (h Hash) Matches(t Token) bool {
	return t != "" && subtle.ConstantTimeCompare(h, t.Hash()) == 1
}

var idEncoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// IDLength is the length of every id that NewID returns.
const IDLength = 26

// NewID returns an id that is not secret but cannot be guessed. Ids sort by
// the time at which they were made, which keeps indexes compact.
func NewID() string {
	var id [16]byte
	binary.BigEndian.PutUint64(id[:], uint64(time.Now().UnixMilli())<<16)
	_, _ = rand.Read(id[6:]) // it cannot fail
	return idEncoding.EncodeToString(id[:])
}
