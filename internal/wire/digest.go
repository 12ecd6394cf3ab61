package wire

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"strings"

	"example.com/sluice/copywork"
)

// FormatDigest writes a hex SHA-256 as the value of a Repr-Digest (RFC 9530).
func FormatDigest(sha256Hex string) string {
	sum, _ := hex.DecodeString(sha256Hex) // digests are checked where they enter
	return "sha-256=:" + base64.StdEncoding.EncodeToString(sum) + ":"
}

// ParseDigest returns the hex SHA-256 in a Repr-Digest, or "" for an empty value.
// A value without one is an error, since its sender expects a check.
func ParseDigest(value string) (string, error) {
	if strings.TrimSpace(value) == "" {
		return "", nil
	}
	var digest string
	for member := range strings.SplitSeq(value, ",") {
		member, _, _ = strings.Cut(strings.TrimSpace(member), ";")
		name, wrapped, _ := strings.Cut(member, "=")
		if !strings.EqualFold(name, "sha-256") {
			continue
		}
		encoded, opened := strings.CutPrefix(wrapped, ":")
		encoded, closed := strings.CutSuffix(encoded, ":")
		sum, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
		if !opened || !closed || err != nil || len(sum) != sha256.Size {
			return "", errNoSHA256
		}
		if digest != "" && digest != hex.EncodeToString(sum) {
			return "", copywork.Errorf(copywork.InvalidRequest, "%s has two sha-256 members that differ", HeaderDigest)
		}
		digest = hex.EncodeToString(sum)
	}
	if digest == "" {
		return "", errNoSHA256
	}
	return digest, nil
}

var errNoSHA256 = copywork.Errorf(copywork.InvalidRequest, "%s has no valid sha-256 member", HeaderDigest).
	WithRemedy("Write it as sha-256=:BASE64:, with the colons. No other algorithm is checked.")

// Writer turns the value of a Sluice-Claim into the name of a blob's writer,
// which may be stored and shown.
func Writer(claim string) string {
	sum := sha256.Sum256([]byte("writer " + claim))
	return hex.EncodeToString(sum[:12])
}
