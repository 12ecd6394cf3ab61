package enroll

import (
	"crypto/hkdf"
	"crypto/sha256"
)

// Derive returns 32 secret bytes for a purpose. They stay the same for as long as the host keeps its key, and reveal
// nothing about that key.
func (id *Identity) Derive(purpose string) ([]byte, error) {
	key, err := id.key.Bytes()
	if err != nil {
		return nil, err
	}
	return hkdf.Key(sha256.New, key, nil, purpose, 32)
}
