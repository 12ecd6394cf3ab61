package link

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"net"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/secret"
)

// JoinToken holds everything that a host needs in order to enroll. Its text is SECRET-CHECK.FINGERPRINT.ADDRESS.
//
// CHECK is a checksum of ADDRESS. Without it, a token that lost its last characters could still name a valid port. The
// earliest tokens have no CHECK, and the earliest agents send CHECK to the hub as if it were a part of the secret.
type JoinToken struct {
	Secret secret.Token
	// Fingerprint is the SHA-256 of the root certificate, in hex.
	Fingerprint string
	// Address is the link's host and port.
	Address string
}

// Fingerprint returns a certificate's fingerprint.
func Fingerprint(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.Raw)
	return hex.EncodeToString(sum[:])
}

// Reveal returns the token's text, which includes the secret and has no spaces.
func (t JoinToken) Reveal() string {
	address := base64.RawURLEncoding.EncodeToString([]byte(t.Address))
	return t.Secret.Reveal() + "-" + checksum(address) + "." + t.Fingerprint + "." + address
}

func checksum(text string) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(text))) }

// JoinSecret returns the secret from the token field of an enrollment, without any CHECK that follows the secret.
func JoinSecret(sent string) secret.Token {
	plain, _, _ := strings.Cut(sent, "-")
	return secret.Token(plain)
}

// ParseJoinToken undoes [JoinToken.Reveal]. It ignores spaces and quotes around the text.
func ParseJoinToken(text string) (JoinToken, error) {
	token, ok := parseJoinToken(strings.Trim(strings.TrimSpace(text), `"'`))
	if !ok {
		const remedy = "Copy all of it, or make one with `sluice token create`; " +
			"it is one line that starts with sluice_join_."
		return JoinToken{}, copywork.Errorf(copywork.InvalidRequest, "this is not a whole join token").WithRemedy(remedy)
	}
	return token, nil
}

func parseJoinToken(text string) (token JoinToken, ok bool) {
	parts := strings.Split(text, ".")
	if len(parts) != 3 {
		return JoinToken{}, false
	}
	secretAndCheck := parts[0]
	fingerprint := parts[1]
	encodedAddress := parts[2]
	if secret.Token(secretAndCheck).ID(secret.Join) == "" || len(fingerprint) != 2*sha256.Size {
		return JoinToken{}, false
	}
	_, check, hasCheck := strings.Cut(secretAndCheck, "-")
	if hasCheck && check != checksum(encodedAddress) {
		return JoinToken{}, false
	}
	address, err := base64.RawURLEncoding.DecodeString(encodedAddress)
	if err != nil {
		return JoinToken{}, false
	}
	if _, port, err := net.SplitHostPort(string(address)); err != nil || port == "" {
		return JoinToken{}, false
	}
	return JoinToken{Secret: JoinSecret(secretAndCheck), Fingerprint: fingerprint, Address: string(address)}, true
}
