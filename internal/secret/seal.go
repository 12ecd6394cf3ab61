package secret

import (
	"crypto/ecdh"
	"crypto/hpke"
	"errors"
	"strings"
)

// Opener reads what was sealed to it, with HPKE (RFC 9180). The hub seals a command's environment and stdin as they
// arrive, so that no store or queue has them in the clear.
type Opener struct{ key hpke.PrivateKey }

var kem = hpke.DHKEM(ecdh.X25519())

// sealVersion is the first byte of all that is sealed.
const sealVersion = 1

// NewOpener derives an opener from a secret seed: the same one each time.
func NewOpener(seed []byte) (Opener, error) {
	key, err := kem.DeriveKeyPair(seed)
	return Opener{key}, err
}

// PublicKey is what Seal needs.
func (o Opener) PublicKey() []byte { return o.key.PublicKey().Bytes() }

// Seal encrypts env, whose entries have no NUL, for one work and one opener.
func Seal(publicKey []byte, work string, env []string) ([]byte, error) {
	return seal(publicKey, work, []byte(strings.Join(env, "\x00")))
}

// Open undoes Seal.
func (o Opener) Open(work string, sealed []byte) ([]string, error) {
	plain, err := o.open(work, sealed)
	if err != nil {
		return nil, err
	}
	return strings.Split(string(plain), "\x00"), nil
}

// stdinLabel keeps a work's sealed stdin from being opened as its environment. No work's id has a space.
const stdinLabel = " stdin"

// SealStdin encrypts a command's input for one work and one opener.
func SealStdin(publicKey []byte, work string, stdin []byte) ([]byte, error) {
	return seal(publicKey, work+stdinLabel, stdin)
}

// OpenStdin undoes SealStdin.
func (o Opener) OpenStdin(work string, sealed []byte) ([]byte, error) {
	return o.open(work+stdinLabel, sealed)
}

func seal(publicKey []byte, label string, plain []byte) ([]byte, error) {
	key, err := kem.NewPublicKey(publicKey)
	if err != nil {
		return nil, err
	}
	sealed, err := hpke.Seal(key, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(label), plain)
	return append([]byte{sealVersion}, sealed...), err
}

func (o Opener) open(label string, sealed []byte) ([]byte, error) {
	if len(sealed) == 0 || sealed[0] != sealVersion {
		return nil, errors.New("it is sealed in a way that this version does not know")
	}
	return hpke.Open(o.key, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(label), sealed[1:])
}
