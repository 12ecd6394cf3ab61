package httpapi

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
)

// callWith returns a call with a body of five bytes. Each header is written as "Name: value".
func callWith(method string, headers ...string) *call {
	r := httptest.NewRequest(method, "/", strings.NewReader("hello"))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	return &call{w: httptest.NewRecorder(), r: r}
}

func TestOnlyASingleValidRangeIsServedAsAPart(t *testing.T) {
	output := &blob.Sealed{Seal: blob.Seal{Size: 100, SHA256: "abc"}}
	for _, c := range []struct {
		headers     []string
		first, last int64
		ranged      bool
	}{
		{[]string{"Range: bytes=10-19"}, 10, 19, true},
		{[]string{"Range: bytes=90-"}, 90, 99, true},
		{[]string{"Range: bytes=90-500"}, 90, 99, true},
		{[]string{"Range: bytes=-10"}, 90, 99, true},
		{[]string{"Range: bytes=-500"}, 0, 99, true},
		{[]string{"Range: bytes=10-19", `If-Range: "abc"`}, 10, 19, true},
		{headers: []string{"Range: bytes=10-19", `If-Range: "other"`}},
		{headers: []string{"Range: bytes=19-10"}},
		{headers: []string{"Range: bytes=0-1,5-6"}},
		{headers: []string{"Range: lines=0-1"}},
	} {
		first, last, ranged, err := callWith(http.MethodGet, c.headers...).byteRange(output)
		if err != nil || first != c.first || last != c.last || ranged != c.ranged {
			t.Errorf("%q gives %d-%d, %t, %v", c.headers, first, last, ranged, err)
		}
	}
	beyond := callWith(http.MethodGet, "Range: bytes=100-")
	_, _, _, err := beyond.byteRange(output)
	if err == nil || beyond.classify(err).status != http.StatusRequestedRangeNotSatisfiable {
		t.Errorf("a range beyond the end gives %v", err)
	}
}

func TestAnUploadInPartsNeedsAClaimAndAnOffset(t *testing.T) {
	file := copywork.Shape{Format: copywork.FormatFile}
	for _, c := range []struct {
		method, header, claim string
		valid                 bool
	}{
		{http.MethodPut, "Upload-Complete: ?1", "", true},
		{http.MethodPut, "Upload-Complete: ?0", "me", true},
		{http.MethodPut, "Upload-Complete: ?0", "", false},
		{http.MethodPut, "Upload-Complete: yes", "me", false},
		{http.MethodPatch, "Upload-Offset: 5", "me", true},
		{http.MethodPatch, "Upload-Offset: 5", "", false},
		{http.MethodPatch, "Upload-Offset: -5", "me", false},
		{http.MethodPatch, "Upload-Complete: ?1", "me", false},
		{http.MethodPut, "Content-Type: multipart/form-data", "", false},
		{http.MethodPut, "Content-Encoding: gzip", "", false},
	} {
		_, err := callWith(c.method, c.header).parseUpload(file, c.claim)
		if c.valid && err != nil || !c.valid && !errors.Is(err, copywork.InvalidRequest) {
			t.Errorf("a %s with %q and the claim %q gives %v", c.method, c.header, c.claim, err)
		}
	}
}

func TestABodyIsCheckedAgainstEachDigestThatItDeclares(t *testing.T) {
	const (
		sha256OfHello = "Content-Digest: sha-256=:LPJNul+wow4m6DsqxbninhsWHlwfp0JecwQzYpOLmCQ=:"
		md5OfHello    = "Content-MD5: XUFAKrxLKna5cZ2REBfFkg=="
		md5OfNothing  = "Content-MD5: 1B2M2Y8AsgTpgAmY7PhCfg=="
	)
	verify := func(headers ...string) error {
		digests, err := announcedDigests(callWith(http.MethodPut, headers...).r, true)
		if err != nil {
			return err
		}
		return digests.verifyWhole([]byte("hello"))
	}
	if err := verify(sha256OfHello, md5OfHello); err != nil {
		t.Errorf("two right digests give %v", err)
	}
	if err := verify(sha256OfHello, md5OfNothing); !errors.Is(err, copywork.DigestMismatch) {
		t.Errorf("one right digest and one wrong digest give %v", err)
	}
	if err := verify("Content-Digest: crc32c=:AAAAAA==:"); !errors.Is(err, copywork.InvalidRequest) {
		t.Errorf("an unknown algorithm gives %v", err)
	}
}

func TestAJSONFieldMayNotBeGivenTwice(t *testing.T) {
	for body, valid := range map[string]bool{
		`{"a":1,"b":{"a":2}}`:   true,
		`[{"a":1},{"a":2}]`:     true,
		`{"a":1,"a":2}`:         false,
		`{"a":1,"A":2}`:         false,
		`{"b":[{"a":1,"a":2}]}`: false,
		`{"a":{"b":1},"a":2}`:   false,
		`{"a":1,"\u0061" :2}`:   false,
		`{"a":"\\","a":"}"}`:    false,
		`{"a":"\",\"a\":{"}`:    true,
		`{"a":"a","b":["a"]}`:   true,
		`{"a":1,"a":`:           true,
		`}:"`:                   true,
	} {
		if err := checkFieldsAreUnique([]byte(body)); (err == nil) != valid {
			t.Errorf("%s gives %v", body, err)
		}
	}
}
