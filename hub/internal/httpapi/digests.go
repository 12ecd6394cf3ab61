package httpapi

import (
	"bytes"
	"crypto/md5" //nolint:gosec // Content-MD5 guards against damage, and not against an attacker.
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"hash"
	"net/http"
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

const headerMD5 = "Content-MD5"

// digestFields are the headers and trailers in which a sender can give a digest.
var digestFields = []string{wire.HeaderDigest, "Content-Digest", "Digest", headerMD5}

var digestAlgorithms = map[string]func() hash.Hash{"sha-256": sha256.New, "sha-512": sha512.New, "md5": md5.New}

// bodyDigests checks the body of one request against the digests that its sender gives. The body
// is written to it as it is read.
//
// An upload's Repr-Digest is the exception. It covers the bytes of all the upload's requests, so it
// goes into the seal, and the agent checks it.
type bodyDigests struct {
	r *http.Request
	// fields are those of digestFields that cover this body.
	fields []string
	// trailers are those of digestFields that the request has announced in its Trailer header.
	trailers []string
	// hashes has a running hash for each algorithm that is needed.
	hashes map[string]hash.Hash
}

// announcedDigests refuses, before the body is read, a digest that could not be checked.
func announcedDigests(r *http.Request, upload bool) (*bodyDigests, error) {
	d := &bodyDigests{r: r, hashes: map[string]hash.Hash{}}
	// net/http moves the names from the Trailer header to r.Trailer only if the body is chunked.
	cannotArrive := listHeader(r.Header, "Trailer")
	for _, field := range digestFields {
		if slices.ContainsFunc(cannotArrive, func(name string) bool { return strings.EqualFold(name, field) }) {
			return nil, missingTrailer(field)
		}
		_, trails := r.Trailer[http.CanonicalHeaderKey(field)]
		if trails {
			d.trailers = append(d.trailers, field)
		}
		if upload && field == wire.HeaderDigest {
			continue
		}
		d.fields = append(d.fields, field)
		sums, err := parseDigests(r.Header, field)
		if err != nil {
			return nil, err
		}
		for _, sum := range sums {
			d.need(sum.algorithm)
		}
		switch {
		case trails && field == headerMD5:
			d.need("md5")
		case trails:
			d.need("sha-256")
		}
	}
	return d, nil
}

func (d *bodyDigests) need(algorithm string) { d.hashes[algorithm] = digestAlgorithms[algorithm]() }

func (d *bodyDigests) Write(p []byte) (int, error) {
	for _, h := range d.hashes {
		h.Write(p)
	}
	return len(p), nil
}

// verifyWhole is verify for a body that is in memory.
func (d *bodyDigests) verifyWhole(data []byte) error {
	if _, err := d.Write(data); err != nil {
		return err
	}
	return d.verify()
}

// verify checks the digests once all of the body has been written.
func (d *bodyDigests) verify() error {
	for _, field := range d.trailers {
		if !hasHeader(d.r.Trailer, field) {
			return missingTrailer(field)
		}
	}
	for _, field := range d.fields {
		for _, section := range []http.Header{d.r.Header, d.r.Trailer} {
			if err := d.verifyField(section, field); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *bodyDigests) verifyField(section http.Header, field string) error {
	sums, err := parseDigests(section, field)
	if err != nil {
		return err
	}
	for _, declared := range sums {
		h := d.hashes[declared.algorithm]
		if h == nil {
			return copywork.Errorf(copywork.InvalidRequest,
				"the hub cannot check the %s in the trailer %s", declared.algorithm, field).
				WithRemedy("Nothing was changed. Send it as a header, or announce it in a Trailer header and use sha-256.")
		}
		if actual := h.Sum(nil); !bytes.Equal(actual, declared.sum) {
			encode := base64.StdEncoding.EncodeToString
			return copywork.Errorf(copywork.DigestMismatch, "the body has the %s %s, but its %s declared %s",
				declared.algorithm, encode(actual), field, encode(declared.sum)).
				WithRemedy("Nothing was changed. Check the digest, then send it again.")
		}
	}
	return nil
}

func missingTrailer(field string) error {
	return copywork.Errorf(copywork.InvalidRequest, "the request announced the trailer %s, which did not arrive", field).
		WithRemedy("Nothing was changed. A proxy such as nginx drops trailers, so send the digest as a header.")
}

type declaredSum struct {
	algorithm string
	sum       []byte
}

// parseDigests reads a field in the form of RFC 9530, RFC 3230 or RFC 1864. It passes over unknown
// algorithms, as those allow, but a field that is present must have an algorithm that is known.
func parseDigests(section http.Header, field string) (sums []declaredSum, err error) {
	if !hasHeader(section, field) {
		return nil, nil
	}
	unusable := copywork.Errorf(copywork.InvalidRequest, "%s is malformed, or has no algorithm that the hub knows", field).
		WithRemedy("The hub checks sha-256, sha-512 and md5, in base64, as in Content-Digest: sha-256=:BASE64:.")
	for _, member := range listHeader(section, field) {
		if field == headerMD5 {
			member = "md5=" + member
		}
		member, _, _ = strings.Cut(member, ";")
		algorithm, encoded, _ := strings.Cut(member, "=")
		algorithm = strings.ToLower(algorithm)
		newHash, known := digestAlgorithms[algorithm]
		if !known {
			continue
		}
		sum, err := base64.RawStdEncoding.DecodeString(strings.Trim(encoded, ":="))
		if err != nil || len(sum) != newHash().Size() {
			return nil, unusable
		}
		sums = append(sums, declaredSum{algorithm, sum})
	}
	if len(sums) == 0 {
		return nil, unusable
	}
	return sums, nil
}

// uploadDigest returns the SHA-256 in an upload's Repr-Digest, or "" if there is no such field.
func uploadDigest(section http.Header) (string, error) {
	members := listHeader(section, wire.HeaderDigest)
	if len(members) == 0 && hasHeader(section, wire.HeaderDigest) {
		return "", invalid("%s is empty", wire.HeaderDigest)
	}
	return wire.ParseDigest(strings.Join(members, ","))
}
