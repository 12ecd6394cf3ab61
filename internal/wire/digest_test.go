package wire

import (
	"errors"
	"testing"

	"example.com/sluice/copywork"
)

func TestDigest(t *testing.T) {
	const (
		ofNothing = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
		encoded   = "47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU="
		member    = "sha-256=:" + encoded + ":"
	)
	if got := FormatDigest(ofNothing); got != member {
		t.Errorf("formatted as %s", got)
	}
	for _, value := range []string{member, "sha-512=:AA==:, " + member, member + ";note=1"} {
		if got, err := ParseDigest(value); got != ofNothing || err != nil {
			t.Errorf("%s gave %q, %v", value, got, err)
		}
	}
	for _, value := range []string{"sha-256=" + encoded, "sha-256=:AA==:", "sha-256=:" + ofNothing + ":",
		"sha-512=:" + encoded + ":", ","} {
		if got, err := ParseDigest(value); !errors.Is(err, copywork.InvalidRequest) {
			t.Errorf("%s gave %q, %v", value, got, err)
		}
	}
}
